"""The projection of a DICOM radiograph, from the three places that may state it."""

import re

from pydicom import Dataset

from cxr.imaging.dicom.tags import first_item, text_of, words_of
from cxr.labels import attributes

# SNOMED codes, current and retired (DICOM PS3.16, CID 4010).
_VIEW_CODES = {
    "PA": "272479007 R-40888 R-10214",
    "AP": "399348003 R-10206",
    "frontal": "399033003 R-10202",
    "LATERAL": "399067008 R-102CD",
    "LL": "399173006 R-10236",
    "RL": "399198007 R-10232",
    "OBLIQUE": "399182000 R-102C1 399059000 R-10216 399312000 R-10208 399160007 R-10204 260427002 R-40783 "
    "399135007 R-10220 399006002 R-10212 399184004 R-10238 399356000 R-40985 399038007 R-10210 399236003 R-10234",
}
_PA, _AP = r"P ?A|POSTER\w+ ?ANTERIOR\w?", r"A ?P|ANTER\w+ ?POSTERIOR\w?"
_OBLIQUE = re.compile(r"\b(OBL|OBLI[QCK]\w*|SCHR(Ä|AE|A)G\w*|[RL][APL]O)\b")
_LATERAL = re.compile(r"\b(LAT|LATERALE?|SEITLICH|PROFIL|PERFIL)\b")
_LATERAL_INITIALS = re.compile(r"\b(LL|RL)\b")
# A lateral decubitus film is a frontal one, and "2 views" describes a whole examination.
_MAYBE_FRONTAL = re.compile(
    rf"\b({_PA}|{_AP}|FRONTALE?|FRENTE|FACE|DE[CK]UB\w*|([2-5]|TWO|THREE|FOUR) ?(V|VIEWS?|EB\w*|PRO[JYI]\w*))\b"
)
_FRONTAL_OBLIQUE = re.compile(rf"\b({_PA}|{_AP}|FRONTAL) (?={_OBLIQUE.pattern})|(?<=OBLIQUE) ({_PA}|{_AP})\b")
_AND = re.compile(r"\b(AND|WITH|UND|MIT|ET|Y|E)\b")
_PLACEHOLDERS = ("OTHER", "UNSPECIFIED", "UNDEFINED", "NOT SPECIFIED", "UNK", "DEFAULT")


def view_of(tags: Dataset) -> str:
    """`ViewPosition` often keeps a protocol's default, so a plain lateral or oblique elsewhere overrules a frontal."""
    position = "" if words_of(tags, "ViewPosition") in _PLACEHOLDERS else text_of(tags, "ViewPosition").upper()
    stated = [view for view in (position, _coded_view(tags)) if attributes.view(view)]
    if any(_OBLIQUE.search(view.replace("_", " ")) for view in stated):
        return "OBLIQUE"
    if stated and attributes.view(stated[0]) not in ("PA", "AP", "frontal"):
        return stated[0]
    if stated and _is_lateral(stated[-1]):
        return stated[-1]

    # Not StudyDescription, which the frontal image of the same examination shares.
    description = text_of(tags, "SeriesDescription") or text_of(tags, "AcquisitionDeviceProcessingDescription")
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"[+&/]|(?<=PA|AP),", " AND ", description.upper())))
    words = _FRONTAL_OBLIQUE.sub("", re.sub(r"\b(P AND A|A AND P)\b", "PA", words))  # "P/A" is one view
    if not _MAYBE_FRONTAL.search(words) and not (stated and _AND.search(words)):
        if _OBLIQUE.search(words):
            return "OBLIQUE"
        if _LATERAL.search(words) or (not stated and _LATERAL_INITIALS.search(words)):
            return "LATERAL"
    return stated[0] if stated else position


def is_side_view(view: str) -> bool:
    return view == "OBLIQUE" or _is_lateral(view)


def _is_lateral(view: str) -> bool:
    return attributes.view(view) == "lateral" and not _MAYBE_FRONTAL.search(view)


def _coded_view(tags: Dataset) -> str:
    coded = first_item(tags, "ViewCodeSequence")
    code, meaning = text_of(coded, "CodeValue"), words_of(coded, "CodeMeaning")
    if _OBLIQUE.search(meaning):
        return meaning
    if view := next((view for view, codes in _VIEW_CODES.items() if code in codes.split()), ""):
        return view
    return "PA" if re.fullmatch(_PA, meaning) else "AP" if re.fullmatch(_AP, meaning) else meaning
