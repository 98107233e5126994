"""One spelling for what tables and DICOM say of an examination. Unknown is the empty string."""

import math
import re
from collections.abc import Mapping
from datetime import datetime, timedelta

from cxr.labels.spelling import comparable
from cxr.labels.tables.sheets import EXCEL_EPOCH

OLDEST = 120  # public sets hold ages such as 155 and 414
_YEARS_PER_UNIT = {
    r"|\+|y|yo|y/o|y\.o|yrs?|years?|ans?|años?|anni|j|jahre?|f|female|male|man|woman": 1,
    r"mos?|mths?|months?|mois|meses|monate?": 1 / 12,
    r"wks?|weeks?": 7 / 365.25,
    r"d|days?": 1 / 365.25,
}
_LETTERS_AS_UNITS = {"m": "months", "w": "weeks"}
_AMOUNT = re.compile(r"(\d+(?:[.,]\d+)?(?:e[+-]?\d\d?)?)[ /-]*(\D*)")
_UNKNOWN = r"\W*|#?n/?a|nan|null|none|unknown"
_VIEWS = {
    "oblique": r"obli[qck]|schr[aä]e?g|\b(obl|[lr][apl]o)\b",
    "lateral": r"^l$|\b(ll|rl|lat|lateral)\b",
    "PA": r"\b(p[-./]?a|poster\w+[ /-]?anterior)\b",
    "AP": r"\b(a[-./]?p|anter\w+[ /-]?posterior)\b",
    "frontal": r"\bfrontal\b",
    "": f"^({_UNKNOWN})$",
}
_CROSS_SECTIONAL = r"\b(ct|mri?|us|pt|pet|nm|ultrasound|tomography)\b"

_NUMERIC_DATE = re.compile(r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?!\d)")
_YEAR_FIRST = re.compile(r"(\d{4})[./-]?(\d{2}|(?<=\D)\d(?=\D))[./-]?(\d{1,2})(?:[ T]|$)")
_NAMED_MONTH = ["%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y", "%d %b %y"]


def patient(text: str) -> str:
    """A placeholder would make everyone one patient."""
    return "" if re.fullmatch(f"{_UNKNOWN}|anon(ym(ous|i[sz]ed)?)?", comparable(text)) else text


def sex(text: str) -> str:
    names = {"m": "M", "male": "M", "man": "M", "f": "F", "w": "F", "female": "F", "woman": "F"}
    return names.get(comparable(text), "")


def age(text: str, letters: Mapping[str, str] = {}) -> str:
    """In years. `45 M` may be months or a man, so `letters` must say what `m` and `w` stand for."""
    text = comparable(text)
    if re.fullmatch(r"\d{3}[dwmy]", text):  # DICOM's form
        if text == "000y":  # what exports write for unknown
            return ""
        letters = letters or _LETTERS_AS_UNITS
    years, amounts = 0.0, list(_AMOUNT.finditer(text))
    if not amounts or amounts[0].start() or (len(amounts) > 1 and not amounts[0][2].startswith("y")):
        return ""
    for amount in amounts:
        unit = re.sub(r"[ -]*old$", "", amount[2].strip(" .,"))
        unit = (letters if len(amounts) == 1 else _LETTERS_AS_UNITS).get(unit, unit)
        size = next((size for names, size in _YEARS_PER_UNIT.items() if re.fullmatch(names, unit)), math.inf)
        years += float(amount[1].replace(",", ".")) * size
    return f"{round(years, 2):g}" if years <= OLDEST else ""


def ages(column: list[str]) -> list[str]:
    """`45 M` is a man beside `38 F`, and `18 M` is months beside `3 Y`. With no such sign it is unknown."""
    units = {match[2] for text in set(column) if (match := _AMOUNT.fullmatch(comparable(text)))}
    are_sexes, are_units = "f" in units, bool(units & {"y", "d"})
    read = {text: age(text, {"m": "male", "w": "woman"} if are_sexes else {}) for text in set(column)}
    if are_units and not are_sexes:
        infants = {text: age(text, _LETTERS_AS_UNITS) for text, years in read.items() if not years}
        read |= {text: years for text, years in infants.items() if years and float(years) < 2}
    return [read[text] for text in column]


def view(text: str) -> str:
    words = comparable(text).replace("_", " ")
    return next((name for name, pattern in _VIEWS.items() if re.search(pattern, words)), text.strip())


def one_spelling(names: list[str]) -> list[str]:
    """`North` and `NORTH.` are one site. Apart, each could be too small a subgroup to be checked."""
    spellings: dict[str, str] = {}
    for name in sorted(set(names), reverse=True):
        spellings.setdefault(comparable(name).rstrip("."), name.rstrip("."))
    return [spellings[comparable(name).rstrip(".")] for name in names]


def is_cross_sectional(modality: str) -> bool:
    return bool(re.search(_CROSS_SECTIONAL, comparable(modality)))


def day_comes_first(dates: list[str]) -> bool | None:
    """Whether a column's `01/02/2024` is in February, as far as its other dates tell."""
    matches = [match for text in dates if (match := _NUMERIC_DATE.match(text))]
    answers = {True for match in matches if int(match[1]) > 12} | {False for match in matches if int(match[2]) > 12}
    return answers.pop() if len(answers) == 1 else None


def date(text: str, pattern: str | None, day_first: bool | None, epoch: datetime = EXCEL_EPOCH) -> str:
    """An ISO date, or just its year and month. Raises ValueError for one that cannot be read or is ambiguous."""
    if re.fullmatch(r"(\d{4}(-\d\d)?)?", text):
        return text
    if re.fullmatch(_UNKNOWN, comparable(text)):
        return ""
    if serial := re.fullmatch(r"([3-5]\d{4})([.,]\d+)?", text):  # a spreadsheet's count of days, 1982 to 2064
        return (epoch + timedelta(int(serial[1]))).date().isoformat()
    year_first = _YEAR_FIRST.match(text)
    if pattern:
        try:
            return datetime.strptime(text, pattern).date().isoformat()
        except ValueError:
            if not year_first:  # a workbook's own dates come in this form, whatever the pattern
                raise
    if year_first:
        return datetime(int(year_first[1]), int(year_first[2]), int(year_first[3])).date().isoformat()
    if match := _NUMERIC_DATE.match(text):
        if day_first is None and int(match[1]) != int(match[2]):
            raise ValueError("the day and the month could be either way round")
        order = ("%d %m " if day_first else "%m %d ") + ("%Y" if len(match[3]) == 4 else "%y")
        return datetime.strptime(" ".join(match.groups()), order).date().isoformat()
    for candidate in _NAMED_MONTH:
        try:
            return datetime.strptime(re.sub(r"[ ,.-]+", " ", text), candidate).date().isoformat()
        except ValueError:
            continue
    raise ValueError("it is in no known form")
