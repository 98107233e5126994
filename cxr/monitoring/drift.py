"""Does a batch differ from a model's reference? An alarm needs a change that is both beyond chance and large."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from cxr.evaluation.cases import Floats
from cxr.evaluation.intervals import Result
from cxr.evaluation.metrics import summarise
from cxr.model.drift_reference import CHANCE, FEWEST_PATIENTS, Reference, bin_shares, patients_among

FEWEST_IN_A_CLASS = 10
LEAST_DISTANCE = 0.5  # standard deviations
LEAST_MOVED_SHARE = 0.1
ORDINARY_REFUSALS = 0.02


class Check(Result):
    """`profile` is the batch's mean along each axis, or its share in each bin of scores."""

    key: str
    about: str = ""  # the name of a finding, if the model has several
    result: Literal["drift", "steady", "not shown", "not checked"]
    finding: str
    value: float | None = None
    p_value: float | None = None
    profile: tuple[float, ...] = ()

    @property
    def title(self) -> str:
        return ("AUC" if self.key == "auc" else self.key.capitalize()) + f" for {self.about}" * bool(self.about)


def compare(reference: Reference, cases: pd.DataFrame, positions: Floats) -> list[Check]:
    """`cases` has a model's scores, `group`, and whether it has `seen_picture` and `seen_patient`.

    A model is surer of the images that it learnt from, so those say nothing of its scores or its performance.
    """
    return [
        _features(reference, cases, positions),
        _scores(reference, cases[~cases["seen_picture"]]),
        _refusals(reference, cases),
    ]


def labelled_and_new(cases: pd.DataFrame) -> pd.DataFrame:
    return cases[cases["label"].isin([0, 1]) & ~cases["seen_patient"]]


def _too_few(key: str, cases: pd.DataFrame, kind: str = "") -> Check | None:
    patients = cases["group"].nunique()
    finding = f"It needs {FEWEST_PATIENTS} patients{kind}, and has {patients}."
    return Check(key=key, result="not checked", finding=finding) if patients < FEWEST_PATIENTS else None


def _tested(key: str, finding: str, value: float, least: float, p_value: float, profile: Floats) -> Check:
    result: Literal["drift", "steady"] = "drift" if p_value < CHANCE and value > least else "steady"
    return Check(key=key, result=result, finding=finding, value=value, p_value=p_value, profile=tuple(profile.tolist()))


def _features(reference: Reference, cases: pd.DataFrame, positions: Floats) -> Check:
    if unchecked := _too_few("features", cases):
        return unchecked
    if not reference.axes:
        return Check(key="features", result="not checked", finding="The validation split gave no spread to judge by.")
    shift = positions.mean(0)
    distance, p_value = float(np.linalg.norm(shift)), reference.chance_of(shift, patients_among(cases["group"]))
    finding = f"The batch's mean is {distance:.2f} standard deviations from validation's."
    return _tested("features", finding, distance, LEAST_DISTANCE, p_value, shift)


def _scores(reference: Reference, cases: pd.DataFrame) -> Check:
    if unchecked := _too_few("scores", cases, " with images that are new to the model"):
        return unchecked
    before, now = np.array(reference.score_shares), bin_shares(cases["drift_logit"].to_numpy(), reference.score_edges)
    counts = np.array([before * reference.patients, now * patients_among(cases["group"])])
    p_value = float(stats.chi2_contingency(counts[:, counts.sum(0) > 0], correction=False).pvalue)
    moved = float(np.abs(now - before).sum() / 2)
    called = cases["predicted"].mean()
    finding = f"{moved:.0%} of the scores have moved between validation's fifths. It calls {called:.0%} positive."
    return _tested("scores", finding, moved, LEAST_MOVED_SHARE, p_value, now)


def _refusals(reference: Reference, cases: pd.DataFrame) -> Check:
    if unchecked := _too_few("refusals", cases):
        return unchecked
    refused, usual = cases["refusal"] != "", max(ORDINARY_REFUSALS, reference.refused / reference.images)
    patients = round(patients_among(cases["group"]))
    p_value = float(stats.binom.sf(round(refused.mean() * patients) - 1, patients, usual))
    finding = f"It refuses {refused.sum():,} of {len(cases):,} images. Up to {usual:.0%} is ordinary."
    return _tested("refusals", finding, float(refused.mean()), usual, p_value, np.zeros(0))


def compare_auc(cases: pd.DataFrame, before: tuple[float, ...] | None, findings: int = 1) -> Check:
    """Two 95% intervals that do not overlap: about as strict as the other checks.

    They are stretched when that many `findings` share the chance of a false alarm.
    """
    summary, stretch = summarise(cases), stats.norm.isf(CHANCE / 2 / findings) / stats.norm.isf(CHANCE / 2)
    now, patients = summary.by_patient["auc"], min(summary.positive_patients, summary.negative_patients)
    if patients < FEWEST_IN_A_CLASS or now.high is None or not before:
        finding = f"It needs {FEWEST_IN_A_CLASS} new, labelled patients of each class, and has {patients}."
        return Check(key="auc", result="not checked", finding=finding)
    figures = [*now.model_dump().values(), *before]
    finding = "{:.3f} ({:.3f} to {:.3f}) here, {:.3f} ({:.3f} to {:.3f}) on validation.".format(*figures)
    fell = before[0] - figures[0] > stretch * (now.high - figures[0] + before[0] - before[1])
    return Check(key="auc", result="drift" if fell else "steady", finding=finding, value=now.value)
