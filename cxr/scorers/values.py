"""From one column's texts to numbers. A cell that gives none is a missing score."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cxr.errors import CxrError
from cxr.labels.finding_rules import Finding

_NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?( ?%)?"
_CODES_FOR_FAILURE = (-1, -9, -99, -999, -9999)
_HIGH_CODES = (999, 9999)


@dataclass(frozen=True)
class Values:
    """By line. Reads are 1 for yes and 0 for no."""

    numbers: pd.Series
    are_reads: bool
    unread: pd.Series  # the texts that are not blank, and count as missing


def values_of(texts: pd.Series, finding: Finding, where: str) -> Values:
    cleaned = texts.str.normalize("NFKC").str.strip().str.lower().str.replace("−", "-").str.removeprefix("'")
    is_number = cleaned.map(lambda text: bool(re.fullmatch(_NUMBER, text))).astype(bool)
    answers = texts.map({text: _answer(text, finding) for text in texts.unique()}).astype(float)
    if answers[~is_number].notna().sum() > is_number.sum():
        numbers, are_reads = answers, True
    else:
        numbers = _without_failure_codes(_numbers(cleaned[is_number], where)).reindex(texts.index)
        are_reads = set(numbers.dropna()) <= {0, 1}
        numbers = numbers.fillna(answers[~is_number]) if are_reads else numbers
    if numbers.isna().all():
        example = next(iter(texts[texts != ""]), "")
        raise CxrError(f"{where} has no numbers, and no answers such as yes and no. It has {example!r}.")
    return Values(numbers, are_reads, texts[numbers.isna() & (texts != "")])


def _answer(text: str, finding: Finding) -> int | None:
    return finding.class_of_answer(text) if text else None


def _numbers(texts: pd.Series, where: str) -> pd.Series:
    for first, second in (
        (texts[texts.str.contains(",")], texts[texts.str.contains(".", regex=False)]),
        (texts[texts.str.endswith("%")], texts[~texts.str.endswith("%")]),
    ):
        if len(first) and len(second):
            raise CxrError(
                f"{where} has {first.iloc[0]!r} in line {first.index[0]} and {second.iloc[0]!r} in line "
                f"{second.index[0]}. Write all its scores alike."
            )
    numbers = texts.str.replace(",", ".").str.rstrip(" %").astype(float)
    return numbers.where(np.isfinite(numbers))


def _without_failure_codes(numbers: pd.Series) -> pd.Series:
    """A -1 among scores from 0 to 100 is a failure, which must not count as a confident negative."""
    if set(numbers) == {-1, 1}:
        return numbers.clip(0)
    is_code = numbers.isin([*_CODES_FOR_FAILURE, *_HIGH_CODES])
    return numbers.mask(is_code) if numbers[~is_code].between(0, 100).all() else numbers
