"""Which findings gate promotion, and how each one stands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from cxr.evaluation.auc import auc
from cxr.evaluation.cases import Cases, Floats
from cxr.evaluation.intervals import Estimate, Result
from cxr.evaluation.metrics import rates_by_patient
from cxr.gate.comparisons import Pair
from cxr.gate.criteria import Verdict
from cxr.gate.sample_size import can_be_judged
from cxr.settings import PromotionSettings

Unjudged = Literal["not chosen", "too rare to judge", "not reported"]


@dataclass(frozen=True)
class Evidence:
    """`champion` is None while no champion reports the finding, and `anchor` also while it is the champion itself."""

    test: pd.DataFrame
    champion: Pair | None
    anchor: Pair | None
    probes: dict[str, Floats] | None
    external: dict[str, pd.DataFrame] = field(default_factory=dict)
    unlabelled_sets: Sequence[str] = ()  # external ones that have no label for this finding


@dataclass(frozen=True)
class Unreported:
    """A finding that the candidate cannot be measured on."""

    reason: str
    champion_reports_it: bool


class FindingResult(Result):
    """The figures are by patient, with 95% intervals. Only a finding that gates can have the result `pass`."""

    name: str
    gates: bool
    result: Verdict | Unjudged
    note: str = ""
    positive_patients: int = 0
    negative_patients: int = 0
    auc: Estimate = Estimate()
    sensitivity: Estimate = Estimate()
    specificity: Estimate = Estimate()
    losses: tuple[str, ...] = ()  # where it does not gate, and is clearly worse than the champion


def gating(findings: Mapping[str, Evidence | Unreported], policy: PromotionSettings) -> list[str]:
    """The board's choice. Without one, all that can be judged, and any that only the champion reports."""
    if policy.findings:
        return [name for name in findings if name in policy.findings]
    measured = {name: own for name, own in findings.items() if isinstance(own, Evidence)}
    judged = [name for name, own in measured.items() if can_be_judged(Cases.of(own.test).patients_by_class, policy)]
    lost = [name for name, own in findings.items() if isinstance(own, Unreported) and own.champion_reports_it]
    chosen = {*(judged or measured or findings), *lost, *policy.floors}
    return [name for name in findings if name in chosen]


def figures_of(test: pd.DataFrame) -> dict[str, int | Estimate]:
    exams = Cases.of(test).by_patient()
    figures: dict[str, int | Estimate] = {}
    figures["positive_patients"], figures["negative_patients"] = exams.patients_by_class
    if not exams.unscored:
        figures |= {name: rate.estimate() for name, rate in rates_by_patient(exams).items()}
        figures |= {"auc": auc(exams)} if exams.has_both_classes else {}
    return figures
