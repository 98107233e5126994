"""What a threshold means for patients, in whole people."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cxr.evaluation.cases import Cases, patient_totals
from cxr.evaluation.intervals import Proportion
from cxr.evaluation.metrics import rates_by_patient

PEOPLE = 1000
USUAL_SENSITIVITIES = (0.8, 0.85, 0.9, 0.95, 0.98, 1)


@dataclass(frozen=True)
class Outcomes:
    """A patient is `missed` if no examination found them, and `recalled` if any was called positive or was refused."""

    ill: int
    missed: int
    partly_missed: int  # found at some examinations and not at others
    healthy: int
    recalled: int
    sensitivity: float
    specificity: float

    @classmethod
    def of(cls, cases: pd.DataFrame) -> Self | None:
        """None without both classes."""
        exams = Cases.of(cases).by_patient()
        if exams.unscored or not exams.has_both_classes:
            return None
        ill, healthy = exams[exams.positive], exams[~exams.positive]
        found, wrong = (patient_totals(flags, ill.patient) > 0 for flags in (ill.correct, ~ill.correct))
        sensitivity, specificity = (rate.value for rate in rates_by_patient(exams).values())
        return cls(
            ill=exams.patients_by_class[0],
            missed=int((wrong & ~found).sum()),
            partly_missed=int((wrong & found).sum()),
            healthy=exams.patients_by_class[1],
            recalled=int(np.count_nonzero(patient_totals(~healthy.correct, healthy.patient))),
            sensitivity=sensitivity,
            specificity=specificity,
        )

    def at_worst(self) -> Self:
        """With each rate at the lower end of its 95% interval."""
        rates = Proportion(self.sensitivity, self.ill), Proportion(self.specificity, self.healthy)
        return replace(self, sensitivity=rates[0].bounds()[0], specificity=rates[1].bounds()[0])

    def among_a_thousand(self, prevalence: float) -> dict[str, float]:
        """For one examination of each."""
        ill, healthy = PEOPLE * prevalence, PEOPLE * (1 - prevalence)
        missed, recalled = ill * (1 - self.sensitivity), healthy * (1 - self.specificity)
        return {"found": ill - missed, "missed": missed, "recalled": recalled, "cleared": healthy - recalled}

    def net_benefit(self, prevalence: float, recalls_worth_a_find: float) -> float:
        """Ill patients found among a thousand, less the recalls at that price (Vickers and Elkin, 2006)."""
        people = self.among_a_thousand(prevalence)
        return people["found"] - people["recalled"] / recalls_worth_a_find


def other_thresholds(cases: pd.DataFrame, shipped: float) -> dict[float, Outcomes]:
    """At the `shipped` probability, and at those that give some usual sensitivities. The highest comes first."""
    exams = Cases.of(cases.assign(score=cases["probability"], predicted=0)).by_patient()
    if not exams.has_both_classes:
        return {}
    ill, found = exams[exams.positive], dict[float, Outcomes]()
    shares = [1 - sensitivity + 1e-9 for sensitivity in USUAL_SENSITIVITIES]
    cuts = np.quantile(ill.score, shares, weights=ill.weight, method="inverted_cdf").tolist()
    for cut in (shipped, *cuts):
        outcomes = Outcomes.of(cases.assign(score=cases["probability"], predicted=cases["probability"] >= cut))
        if outcomes and outcomes not in found.values():
            found[cut] = outcomes
    return dict(sorted(found.items(), reverse=True))
