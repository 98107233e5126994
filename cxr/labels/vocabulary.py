"""The names of findings, by which a list such as `COVID-19, ARDS` is told from prose such as `COVID-19, resolved`."""

import json
import re
from contextlib import suppress
from functools import lru_cache

from cxr.labels.spelling import comparable

# Those of NIH ChestX-ray14, CheXpert, VinDr-CXR and Cohen's collection, and other usual ones. `=` joins synonyms.
_VOCABULARY = """
abscess = lung abscess, aortic enlargement, ards, aspergillosis, aspiration, atelectasis, bronchiectasis, bronchiolitis,
bronchitis, calcification, cardiomegaly, cavity = lung cavity = cavitation, chlamydophila, clavicle fracture,
consolidation, copd, covid = covid 19 = covid19 = covid 19 pneumonia = sars cov 2, e.coli,
edema = oedema = pulmonary edema = pulmonary oedema, effusion = pleural effusion, emphysema, empyema,
enlarged cardiomediastinum, enlarged pa, fibrosis = pulmonary fibrosis, fracture, granuloma, h1n1, herpes, ild,
hernia = hiatal hernia, infiltration = infiltrate = infiltrates, influenza, klebsiella, legionella, lipoid,
lung cyst, lung lesion, lung opacity = opacity, lung tumor = lung tumour = lung cancer, lymphadenopathy, mass,
mediastinal shift, mers = mers cov, mrsa, mycoplasma, nocardia, nodule = nodules, other disease = other diseases,
other lesion, pleural other, pleural thickening, pneumocystis, pneumonia, pneumothorax, rib fracture, sarcoidosis, sars,
scoliosis, silicosis, staphylococcus, streptococcus, support devices,
tuberculosis = tb = ptb = pulmonary tuberculosis, varicella,
aspiration pneumonia, bacterial pneumonia, fungal pneumonia, mycoplasma bacterial pneumonia, viral pneumonia
"""
_ENTRIES = [[name.strip() for name in entry.split("=")] for entry in _VOCABULARY.split(",")]
SYNONYMS = {name: frozenset(names) for names in _ENTRIES for name in names}
USUAL_NAME = {name: names[0] for names in _ENTRIES for name in names}
# Words that name a finding only in a task that has a finding of that name. Elsewhere they qualify one.
KINDS_OF_PNEUMONIA = [("bacterial pneumonia", "bacterial", "bacteria"), ("viral pneumonia", "viral", "virus")]
_BACTERIA = {"chlamydophila", "e.coli", "klebsiella", "legionella", "mrsa", "mycoplasma", "nocardia"}
_BACTERIA |= {"staphylococcus", "streptococcus"}
_VIRUSES = {"covid", "h1n1", "herpes", "influenza", "mers", "sars", "varicella"}
# A label that names one of these does not say that the disease is absent.
MAY_BE = {
    "pneumonia": {*_BACTERIA, *_VIRUSES, "aspergillosis", "aspiration", "lipoid", "lung opacity", "pneumocystis"},
    **{name: {*_BACTERIA, "aspiration", "lung opacity", "pneumonia"} for name in KINDS_OF_PNEUMONIA[0]},
    **{name: {*_VIRUSES, "lung opacity", "pneumonia"} for name in KINDS_OF_PNEUMONIA[1]},
}
YES = frozenset({"1", "y", "yes", "true", "present", "positive", "+", "✓", "✔"})
NO = frozenset({"0", "n", "no", "false", "absent", "negative"})
# Labels that answer a question or qualify a finding. In a list they would turn its meaning round, or hide it.
_ANSWER = re.compile(
    r"[\W\d]*|\w|(no|non|not|without) .*|yes|no|true|false|pos(itive?)?|neg(ative?)?|(ab)?normal|healthy?"
    r"|present|absent|detected|confirmed|ja|oui|s[iíì]|sim|viral|virus|bacterial?"
)
NEGATION = re.compile(r"\b(no|non|not|without|neg\w*|absent|excluded|resolved|ruled out)\b")
SEPARATOR = re.compile(r"[|,;/+]")


@lru_cache(maxsize=50_000)
def plain(label: str) -> str:
    """`Lung_Opacity` is `lung opacity`, `COVID-19` is `covid 19`, and `1.0` is `1`."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", re.sub(r"^(-?\d+)[.,]0+(e\+?0+)?$", r"\1", comparable(label)))


def is_answer(name: str) -> bool:
    return bool(_ANSWER.fullmatch(plain(name)))


def is_kind(name: str) -> bool:
    return any(plain(name) in names for names in KINDS_OF_PNEUMONIA)


def usual_name(name: str) -> str:
    return USUAL_NAME.get(plain(name), plain(name))


def usual_names(finding: str) -> list[str]:
    """Its own name first."""
    same = next((names for names in KINDS_OF_PNEUMONIA if plain(finding) in names), SYNONYMS.get(plain(finding), ()))
    return [finding, *sorted(set(same) - {plain(finding)})]


def findings_in(label: str, also_known: frozenset[str] = frozenset()) -> list[str]:
    """The findings that a label lists. Empty unless it holds nothing else."""
    stated = _stated_list(label)
    findings: list[str] = []
    for part in map(plain, stated or SEPARATOR.split(label.strip(" .,;|"))):
        # As an index writes it: `Pneumonia, viral`.
        inverted = f"{part} {findings[-1]}" if findings else ""
        if inverted in SYNONYMS:
            findings.append(inverted)
        elif part in SYNONYMS or part in also_known or (stated and not is_answer(part) and not NEGATION.search(part)):
            findings.append(part)
        else:
            return []
    return findings


def as_list(label: str) -> str:
    """For a label that its layout says is a list. Unless the names show that, it is written as `["a", "b"]`."""
    parts = [part.strip() for part in SEPARATOR.split(label)]
    return label if len(parts) == 1 or findings_in(label) else json.dumps(parts, ensure_ascii=False)


def _stated_list(label: str) -> list[str]:
    with suppress(ValueError):
        if label.startswith('["'):
            return [str(part) for part in json.loads(label)]
    return []
