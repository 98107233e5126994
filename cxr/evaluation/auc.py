"""How well scores rank the cases: AUC and average precision."""

import math

import numpy as np
from scipy import special

from cxr.evaluation.cases import Cases, Floats, count_patients, effective_patients, patient_totals
from cxr.evaluation.intervals import TWO_SIDED, Estimate, critical_value, unseen_share


def auc(cases: Cases) -> Estimate:
    value, influence = auc_influence(cases, cases.score)
    return _logit_interval(value, influence, cases)


def auc_influence(cases: Cases, score: Floats) -> tuple[float, Floats]:
    """The AUC of `score`, and each patient's part in its error. The squares add up to DeLong's variance."""
    positives, negatives = score[cases.positive], score[~cases.positive]
    placement = np.empty(len(score))
    placement[cases.positive] = _share_below(negatives, positives)
    placement[~cases.positive] = 1 - _share_below(positives, negatives)
    value = float(placement[cases.positive].mean())
    influence = placement - value
    for members in (cases.positive, ~cases.positive):
        patients = count_patients(cases.patient[members])
        influence[members] *= math.sqrt(patients / max(patients - 1, 1)) / members.sum()
    return value, patient_totals(influence, cases.patient)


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
    return min(effective_patients(cases.patient[members]) for members in (cases.positive, ~cases.positive))


def _share_below(others: Floats, scores: Floats) -> Floats:
    """Ties count as half."""
    ordered = np.sort(others)
    below = np.searchsorted(ordered, scores, side="left") + np.searchsorted(ordered, scores, side="right")
    return below / (2 * len(others))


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
