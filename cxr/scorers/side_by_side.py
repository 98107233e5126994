"""One scorer beside another, on the patients that both were judged on."""

from dataclasses import dataclass

import pandas as pd

from cxr.evaluation.cases import count_patients
from cxr.evaluation.intervals import TWO_SIDED, Estimate
from cxr.evaluation.metrics import PROBABILITY_METRICS, RANKING_METRICS, Summary, summarise
from cxr.gate.comparisons import Pair
from cxr.gate.differences import auc_difference, rate_difference
from cxr.scorers.outside import Calls


@dataclass(frozen=True)
class Beside:
    """`differences` are this scorer's figures less its rival's, with 95% intervals. The rival itself has none."""

    name: str
    calls: Calls
    summary: Summary
    differences: dict[str, Estimate]
    shared_patients: int


def paired(ours: pd.DataFrame, theirs: pd.DataFrame) -> Pair:
    shared = ours.index.intersection(theirs.index)
    return Pair(ours.loc[shared], theirs.loc[shared])


def beside(name: str, calls: Calls, rival: Calls | None, prevalence: float | None) -> Beside:
    differences, patients = {}, 0
    if rival is not None and rival is not calls:
        ours, theirs = paired(calls.cases, rival.cases).by_patient()
        patients = count_patients(ours.patient)
        for rate, rows in {"sensitivity": ours.positive, "specificity": ~ours.positive}.items():
            if rows.any():
                differences[rate] = rate_difference(ours[rows], theirs.correct[rows]).estimate(TWO_SIDED)
        # Yes and no make a curve of one point, whose area would flatter any score that it is compared with.
        if ours.has_both_classes and "reads" not in (calls.kind, rival.kind):
            differences["auc"] = auc_difference(ours, theirs.score).estimate(TWO_SIDED)
    return Beside(name, calls, _summary(calls, prevalence), differences, patients)


def _summary(calls: Calls, prevalence: float | None) -> Summary:
    """Only a cxr model's scores are probabilities."""
    if calls.kind == "model":
        return summarise(calls.cases, prevalence)
    summary = summarise(calls.cases.assign(score=calls.cases["score"].rank(pct=True)), prevalence)
    meaningless = ["accuracy_at_half", *PROBABILITY_METRICS, *RANKING_METRICS[1:] * (calls.kind == "reads")]
    metrics = {key: value for key, value in summary.metrics.items() if key not in meaningless}
    return summary.model_copy(update={"metrics": metrics})
