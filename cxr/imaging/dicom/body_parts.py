"""Whether a body part's name is known not to be the chest. No list could hold every word for the chest itself."""

# ruff: noqa: RUF001

import re
import unicodedata


def _plain(text: str) -> str:
    """Capitals without accents, with a space for each run of punctuation."""
    letters = "".join(char for char in unicodedata.normalize("NFKD", text.upper()) if not unicodedata.combining(char))
    return re.sub(r"[^\w*]+|[\d_]+", " ", letters)


def _any_of(words: str) -> re.Pattern[str]:
    """Whole words, in which `*` stands for any letters."""
    return re.compile(r"\b({})\b".format("|".join(_plain(words).split()).replace("*", r"\w*")))


_CHEST = _any_of("""
    *CHEST* *THORA* *TORAX* TORAC* TORAKS* TORAK T*RAX RAX LUNG* PULMO* POLMON* POUMON* HEART CXR
    PECHO PEITO PETTO POITRINE BRUST* BORST* BRYST* BRÖST* KLATK* HRUDN* GÖĞÜS AKCIĞER ГРУДН* ОГК ЛЕГК* *胸* *肺* *흉부*
""")
# These outrank a word for the chest, as in "thoracic spine".
_SPINE = _any_of("""
    *SPINE VERTEBRA* THORACOLUMBAR *WIRBEL* HWS BWS LWS RACHIS RACHIDE COLONNE COLONNA COLUMNA COLUNA *WERVEL*
    KRĘGOSŁUP* ПОЗВОНОЧ* *椎* *脊* *척추*
""")
# The standard's terms (DICOM PS3.16, annex L) for what is radiographed, and the usual words in some other languages.
_OTHER = _any_of("""
    *ABDOM* ABD KUB *PELVI* HIP HIPS *JOINT ILIUM SACRUM SACRO* COCCYX LUMBAR LUMBO* CERVICAL BACK BUTTOCK GLUTEAL
    *SKULL HEAD HEADNECK *NECK BRAIN FACIAL JAW MANDIB* MAXILL* MASTOID* ORBIT* EYE EAR NOSE NASAL *SINUS* SELLA TMJ IAC
    OPTICCANAL ZYGOMA* MOUTH TONGUE TEETH TOOTH DENTAL LARYNX PHARYNX THYROID PAROTID SUBMANDIBULAR SCALP
    SHOULDER* CLAVIC* SCAPULA* RIB RIBS STERNUM BREAST* AXILLA
    *EXTREMIT* *LIMB LIMBS ARM ARMS UPPERARM FOREARM HUMERUS ELBOW* RADIUS* ULNA WRIST* SCAPHOID HAND HANDS FINGER*
    THUMB LEG LEGS LOWERLEG THIGH FEMUR KNEE* PATELLA TIBIA* TIBFIB FIBULA CALF ANKLE* CALCANEUS HEEL FOOT FEET TOE TOES
    SESAMOID WHOLEBODY ENTIRE ESOPHAGUS OESOPHAGUS STOMACH DUODENUM JEJUNUM ILEUM *INTESTINE BOWEL COLON RECTUM LIVER
    *BLADDER *BILEDUCT BILIARY* PANCREA* SPLEEN KIDNEY* URETER URETHRA *URINARY* UTERUS PROSTATE
    SCHÄDEL SCHAEDEL KOPF HALS SCHULTER RIPPEN *ARM ELLBOGEN ELLENBOGEN *GELENK BAUCH BECKEN HÜFTE HUEFTE *SCHENKEL KNIE
    BEIN FUSS CRANE TETE COU EPAULE BRAS COUDE POIGNET MAIN DOIGT BASSIN HANCHE CUISSE GENOU JAMBE CHEVILLE PIED SEIN
    CRANEO CABEZA CUELLO HOMBRO COSTILLAS BRAZO ANTEBRAZO CODO MUÑECA MANO DEDO CADERA RODILLA PIERNA TOBILLO PIE MAMA
    CRANIO CABEÇA OMBRO BRAÇO COTOVELO PUNHO MÃO BACIA QUADRIL JOELHO PERNA TORNOZELO
    SPALLA BRACCIO GOMITO POLSO ADDOME BACINO ANCA GINOCCHIO GAMBA CAVIGLIA PIEDE
    SCHEDEL SCHOUDER ELLEBOOG POLS BUIK BEKKEN HEUP ENKEL VOET CZASZKA BRZUCH* MIEDNICA KOLANO STOPA BATIN DIZ AYAK
    ЧЕРЕП* ПЛЕЧ* КИСТЬ ЖИВОТ БРЮШ* ТАЗ КОЛЕН* СТОПА *СУСТАВ*
    *腹* *頭* *头* *頸* *颈* *肩* *肘* *手* *腰* *骨盤* *骨盆* *股* *膝* *足* *복부* *무릎* *골반*
""")


def is_other_than_chest(name: str) -> bool:
    words = _plain(name)
    return bool(_SPINE.search(words) or (_OTHER.search(words) and not _CHEST.search(words)))


def is_chest(name: str) -> bool:
    return bool(_CHEST.search(_plain(name))) and not is_other_than_chest(name)
