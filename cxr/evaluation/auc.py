"""How well scores rank the cases: AUC and average precision."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from cxr.evaluation.cases import Cases, Floats, count_patients, effective_patients, patient_totals
from cxr.evaluation.intervals import TWO_SIDED, Estimate, critical_value, unseen_share


def auc(cases: Cases) -> Estimate:
    value, influence = auc_influence(cases, cases.score)
    return _logit_interval(value, influence, cases)


def auc_influence(cases: Cases, score: Floats) -> tuple[float, Floats]:
    """The AUC of `score`, and each patient's part in its error. The squares add up to DeLong's variance."""
    placement, weight = np.empty(len(score)), cases.weight
    for stratum in np.unique(cases.stratum):
        ill, well = (np.flatnonzero((cases.stratum == stratum) & (cases.positive == side)) for side in (True, False))
        placement[ill] = _share_below(score[well], weight[well], score[ill])
        placement[well] = 1 - _share_below(score[ill], weight[ill], score[well])
    value = float(np.average(placement[cases.positive], weights=weight[cases.positive]))
    influence = (placement - value) * weight
    for members in (cases.positive, ~cases.positive):
        patients = count_patients(cases.patient[members])
        influence[members] *= math.sqrt(patients / max(patients - 1, 1)) / weight[members].sum()
    return value, patient_totals(influence, cases.patient)


@dataclass(frozen=True)
class AucOfFew:
    """An AUC that may rest on a dozen patients, whose errors are too few to give its variance."""

    value: float
    variance: float
    scarcity: float  # the variance that Hanley and McNeil's formula multiplies: 1 / patients, with one class scarce

    def estimate(self, tail: float, growth: float = 1) -> Estimate:
        """The wider of DeLong's interval and Newcombe's, which takes the variance that each bound would imply."""
        from scipy.optimize import brentq  # slow to import

        z = -float(special.ndtri(tail)) / math.sqrt(growth)

        def lowest(value: float) -> float:
            def excess(bound: float) -> float:
                spread = bound * (1 - bound) * ((1 - bound) / (2 - bound) + bound / (1 + bound)) / 2
                return value - bound - z * math.sqrt(spread * self.scarcity)

            score_bound = brentq(excess, 0, min(value, 1 - 1e-15)) if value > 0 else 0
            return max(min(float(score_bound), value - z * math.sqrt(self.variance)), 0)

        return Estimate(value=self.value, low=lowest(self.value), high=1 - lowest(1 - self.value))


def auc_of_few(cases: Cases) -> AucOfFew:
    value, influence = auc_influence(cases, cases.score)
    scarcity = sum(1 / patients for patients in _effective_by_class(cases))
    return AucOfFew(min(value, 1), float(influence @ influence), scarcity)


def average_precision(cases: Cases) -> Estimate:
    positives, everyone = np.sort(cases.score[cases.positive]), np.sort(cases.score)
    found = len(positives) - np.searchsorted(positives, positives)
    flagged = len(everyone) - np.searchsorted(everyone, positives)
    precision = found / flagged
    value = float(precision.mean())

    # An image moves the precision at each positive that scores no higher than it does.
    reach = np.searchsorted(positives, cases.score, side="right")
    gain = np.append(0, np.cumsum((1 - precision) / flagged))[reach]
    harm = np.append(0, np.cumsum(precision / flagged))[reach]
    influence = np.where(cases.positive, precision[reach - 1] - value + gain, -harm) / len(positives)
    return _logit_interval(value, patient_totals(influence, cases.patient), cases)


def smaller_class(cases: Cases) -> float:
    """The effective number of patients in the class that has fewer."""
    return min(_effective_by_class(cases))


def _effective_by_class(cases: Cases) -> list[float]:
    return [effective_patients(cases.patient[rows], cases.weight[rows]) for rows in (cases.positive, ~cases.positive)]


def _share_below(others: Floats, weights: Floats, scores: Floats) -> Floats:
    """Ties count as half."""
    order = np.argsort(others)
    below = np.append(0, np.cumsum(weights[order]))
    sides = (below[np.searchsorted(others[order], scores, side)] for side in ("left", "right"))
    return np.asarray(sum(sides) / (2 * below[-1]))


def _logit_interval(value: float, influence: Floats, cases: Cases) -> Estimate:
    """The variance vanishes with the errors, so the interval also allows for patients not yet seen."""
    patients = smaller_class(cases)
    unseen = unseen_share(patients, TWO_SIDED)
    low, high = value * (1 - unseen), value + (1 - value) * unseen
    if 0 < value < 1:
        reach = critical_value(patients) * math.sqrt(influence @ influence) / (value * (1 - value))
        low = min(low, special.expit(special.logit(value) - reach))
        high = max(high, special.expit(special.logit(value) + reach))
    return Estimate(value=value, low=low, high=high)
