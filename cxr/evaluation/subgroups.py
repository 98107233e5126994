"""The cases by sex, age band, site, view, scanner, month, the user's own columns and the labels as given."""

import bisect
import re
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from cxr.evaluation.cases import Flags
from cxr.evaluation.intervals import Result
from cxr.evaluation.metrics import Summary, summarise
from cxr.labels.task import OWN_SUBGROUP, own_subgroups

UNKNOWN = "unknown"
KIND_OF_POSITIVE, KIND_OF_NEGATIVE = "positive label", "negative label"
AGE_BANDS = {0: "under 1", 1: "1–4", 5: "5–11", 12: "12–17", 18: "18–39", 40: "40–64", 65: "65–79", 80: "80 and over"}


class Subgroup(Result):
    attribute: str
    name: str
    summary: Summary
    too_small: bool


def subgroups(cases: pd.DataFrame, min_patients: int) -> list[Subgroup]:
    """A subgroup is too small when a class has fewer than `min_patients` patients. A label has only one class."""
    found = []
    for attribute, name, rows in memberships(cases):
        summary = summarise(cases[rows])
        fewest = max if attribute in (KIND_OF_POSITIVE, KIND_OF_NEGATIVE) else min
        too_small = fewest(summary.positive_patients, summary.negative_patients) < min_patients
        found.append(Subgroup(attribute=attribute, name=name, summary=summary, too_small=too_small))
    return found


def memberships(cases: pd.DataFrame) -> Iterator[tuple[str, str, Flags]]:
    """Each subgroup's attribute, name and rows. Images that lack a value make a subgroup of their own."""
    attributes: dict[str, tuple[str, Callable[[str], str]]] = {
        "sex": ("sex", str),
        "age band": ("age", _age_band),
        "site": ("site", str),
        "view": ("view", str),
        "scanner": ("scanner", str),
        "month": ("date", _month),
    }
    for column in own_subgroups(cases):
        name = column.removeprefix(OWN_SUBGROUP)
        attributes[f"the table's {name}" if name in attributes else name] = column, str
    for attribute, (column, name_of) in attributes.items():
        if column not in cases:
            continue
        codes, values = pd.factorize(cases[column])
        # A missing value has code -1, which picks the last name.
        names = np.array([name_of(str(value).strip()) or UNKNOWN for value in values] + [UNKNOWN])[codes]
        present = np.unique(names).tolist()
        if present == [UNKNOWN]:
            continue
        order = AGE_BANDS.values() if attribute == "age band" else present
        for name in [*(name for name in order if name != UNKNOWN), UNKNOWN]:
            if name in present:
                yield attribute, name, names == name
    if "kinds" in cases:
        yield from _kinds(cases, KIND_OF_POSITIVE, 1)
        yield from _kinds(cases, KIND_OF_NEGATIVE, 0)


def _kinds(cases: pd.DataFrame, attribute: str, label: int) -> Iterator[tuple[str, str, Flags]]:
    """An image may be of several kinds. One that a whole class shares says nothing."""
    members = np.asarray(cases["label"] == label)
    for name, marks in cases["kinds"].str.get_dummies("|").items():
        if 0 < (rows := members & marks.to_numpy(bool)).sum() < members.sum():
            yield attribute, str(name), rows


def _age_band(age: str) -> str:
    years = re.fullmatch(r"(\d+\.?\d*)", age)
    if years is None:
        return UNKNOWN
    starts = list(AGE_BANDS)
    return AGE_BANDS[starts[bisect.bisect_right(starts, float(years[1])) - 1]]


def _month(date: str) -> str:
    if re.match(r"\d{4}-\d{2}", date):
        return date[:7]
    return f"{date}, month unknown" if re.fullmatch(r"\d{4}", date) else UNKNOWN
