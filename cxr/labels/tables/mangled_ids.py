"""Ids that a spreadsheet has changed. Each would make a second patient of one, so it stops an import."""

import re
from collections.abc import Iterable

import pandas as pd

from cxr.errors import CxrError
from cxr.labels.spelling import comparable, without_padding
from cxr.labels.tables.workbooks import EXACT_DIGITS

_MONTH = (
    r"(jan|ene|gen|f[eé][bv]|m[aä]r|mrz|mrt|a[pvb]r|ma[yig]|mei|ju[nli]|giu|lug|aug|a[og][oû]|se[pt]|o[ckut]t|nov"
    r"|d[eéi][cz])(v|r|s|n|t|l|i|il|ch|e|y|uary|ruary|ust|tember|ober|ember)?\.?"
)
_DAY, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(19|20)\d\d"
_ANY_ID = {
    "took it for a number": r"\d([.,]\d+)?e[+-]\d+|\d[.,]\d+e\d+|\d+[.,]0|\d{1,3}(,\d{3})+",
    "wrote an error in its place": r"(?!#n/?a$)(#\S*[!?]|#[^\W\d]+(/\w+)?|#+|err:\d+)",
}
# A file or an examination may well be named like these, and its row is listed if it matches nothing.
_PATIENT_ID = {
    "took it for a number": r"\d{1,3}([ ,.'\u2019]?\d{3})*[.,]0{1,2}|\d+[.,]0{4,}|\d{4,}[.,]000"
    r"|\d{1,3}(['\u2019]\d{3})+",
    "took it for a date": rf"({_DAY}[-./ ]+{_MONTH}([-./ ]+(\d\d|{_YEAR}))?|{_MONTH}[-./ ]+(\d\d?|{_YEAR})"
    rf"|{_DAY}[-./]{_DAY}[-./]{_YEAR}|{_YEAR}[-./](0?[1-9]|1[0-2])[-./]{_DAY}|\d+月\d+日)([ t]\d\d?:.*)?",
    "took it for a time": r"\d+:\d\d:\d\d( [ap]m)?",
    "cut it short": r".+\.\.\.",
}


def refuse_mangled(rows: pd.DataFrame, table: str) -> None:
    """By their shape alone. `rows` has `line`, `key` and `patient`."""
    for column, shapes in (("key", _ANY_ID), ("patient", _ANY_ID), ("patient", _PATIENT_ID)):
        patterns = {harm: re.compile(shape) for harm, shape in shapes.items()}
        for line, identifier in rows.drop_duplicates(column)[["line", column]].to_numpy():
            text = comparable(identifier)
            if harm := next((harm for harm, pattern in patterns.items() if pattern.fullmatch(text)), None):
                raise _refusal(table, line, identifier, f"as if a spreadsheet {harm}")
    for line, identifier in rows[["line", "patient"]].to_numpy():
        if identifier in ('"', "''", "”", "“", "„", "″", "〃"):
            raise CxrError(f"{table}, line {line}: the patient is a ditto mark. Write the id out in each row.")


def refuse_changed(rows: pd.DataFrame, column: str, known: Iterable[str], table: str) -> None:
    """Those that are sound in shape, but are what a spreadsheet makes of another id."""
    exact = {comparable(identifier) for identifier in known}
    given = {comparable(identifier): line for line, identifier in rows[["line", column]].to_numpy()[::-1]}
    changed = {form: (sound, harm) for sound in (*given, *exact) for form, harm in _changed_forms(sound).items()}
    # 7 beside 007 in one table is harmless, since they share a split.
    changed |= {without_padding(sound): (sound, "dropped its leading zeros") for sound in exact}
    # An NHS number, for one, is written both with and without spaces.
    spellings = {_digits(sound): sound for sound in (*given, *exact) if _digits(sound)}
    changed |= {
        text: (other, "changed its punctuation")
        for text in given
        if (other := spellings.get(_digits(text), text)) != text and _digits(text) in (text, other)
    }
    long = [text for text in given if text.isdecimal() and len(text) > EXACT_DIGITS]
    are_all_cut = all(text == _cut(text) for text in long)
    for text, line in reversed(given.items()):
        if text in exact:
            continue
        if text in changed:
            raise _refusal(table, line, text, "like {!r} after a spreadsheet {}".format(*changed[text]))
        if are_all_cut and text in long:
            raise _refusal(table, line, text, f"as if a spreadsheet kept only its first {EXACT_DIGITS} digits")


def _changed_forms(sound: str) -> dict[str, str]:
    forms = {}
    if sound.isdecimal() and len(sound) < 40:
        forms = {f"{int(sound):,}".replace(",", mark): "grouped its digits" for mark in ". "}
        forms.pop(str(int(sound)), None)
        forms[_cut(sound)] = "cut it short"
        if len(sound) > 11:  # which it shows as 1.23457E+11
            forms[str(round(int(sound), 6 - len(sound)))] = "rounded it"
    elif re.fullmatch(r"\d+[.,]\d+", sound):
        forms = {sound.rstrip("0").lstrip("0"): "took it for a number"}
    elif re.fullmatch(r"\d\d?([-./]\d\d?){1,2}", sound):
        parts = re.split(r"\D", sound)
        dates = [mark.join(numbers) for mark in "-./" for numbers in (parts, [str(int(part)) for part in parts])]
        forms = dict.fromkeys(dates, "took it for a date")
    return {form: harm for form, harm in forms.items() if form != sound}


def _digits(identifier: str) -> str:
    """Of a long number, however it is punctuated. Empty for any other id."""
    digits = re.sub(r"[ ,.'-]", "", identifier)
    return digits if digits.isdecimal() and len(digits) > 6 else ""


def _cut(digits: str) -> str:
    return digits[:EXACT_DIGITS].ljust(len(digits), "0")


def _refusal(table: str, line: int, identifier: str, looks: str) -> CxrError:
    return CxrError(
        f"{table}, line {line}: the id {identifier!r} looks {looks}. Export the table again with that column as text."
    )
