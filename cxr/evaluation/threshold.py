"""The operating point, chosen on validation. A case is positive when its probability reaches it."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special, stats

from cxr.errors import CxrError
from cxr.evaluation.calibration import check_validation
from cxr.evaluation.cases import Floats
from cxr.settings import ThresholdSettings


def choose_threshold(
    probabilities: ArrayLike, labels: ArrayLike, groups: ArrayLike, settings: ThresholdSettings
) -> float:
    if settings.value is not None:
        return settings.value
    probability, positive = np.asarray(probabilities, dtype=np.float64), np.asarray(labels) == 1
    check_validation(probability, positive)
    positives, negatives = np.sort(probability[positive]), np.sort(probability[~positive])
    if settings.method == "youden":
        highest = _youden(positives, negatives)
    elif settings.confidence is None:
        highest = cut_at_sensitivity(positives, settings.sensitivity)
    else:
        # Order statistics need independent values, so each patient counts once, by their hardest image.
        hardest = pd.Series(probability[positive]).groupby(np.asarray(groups)[positive]).min()
        highest = _cut_with_confidence(np.sort(hardest), settings.sensitivity, settings.confidence)
    return _middle_of_gap(highest, positives, negatives)


def cut_at_sensitivity(sorted_positives: Floats, sensitivity: float) -> float:
    """The highest value that at least this share of the positives reach."""
    # Rounding keeps 0.07 * 100 from counting as more than 7.
    caught = max(math.ceil(round(sensitivity * len(sorted_positives), 9)), 1)
    return float(sorted_positives[-caught])


def _cut_with_confidence(sorted_positives: Floats, sensitivity: float, confidence: float) -> float:
    if sensitivity == 1:
        raise CxrError(
            "No number of patients can show a sensitivity of 1 with confidence. "
            "Lower threshold.sensitivity, or unset threshold.confidence."
        )
    patients = len(sorted_positives)
    safe = stats.binom.sf(np.arange(patients), patients, 1 - sensitivity) >= confidence
    if not safe.any():
        needed = max(math.ceil(math.log1p(-confidence) / math.log(sensitivity)), patients + 1)
        raise CxrError(
            f"Holding a sensitivity of {sensitivity:g} with confidence {confidence:g} needs {needed} "
            f"positive patients in the validation split, which has {patients}. "
            "Add more with `cxr data add`, or lower or unset threshold.confidence."
        )
    return float(sorted_positives[safe.sum() - 1])


def _youden(positives: Floats, negatives: Floats) -> float:
    """Counted in whole numbers so that ties are exact; the most sensitive of them wins."""
    caught = len(positives) - np.searchsorted(positives, positives)
    cleared = np.searchsorted(negatives, positives)
    return float(positives[np.argmax(caught * len(negatives) + cleared * len(positives))])


def _middle_of_gap(highest: float, positives: Floats, negatives: Floats) -> float:
    """Go down past every positive that costs no specificity, then halfway in logit to the next negative."""
    cleared = negatives[negatives < highest]
    if not len(cleared):
        return float(positives[0])
    below = cleared[-1]
    above = positives[positives > below][0]
    # A saturated probability has no logit; the same clip at both ends keeps the middle of 0 and 1 at 0.5.
    edge = np.finfo(np.float64).eps
    middle = special.expit(special.logit(np.clip([below, above], edge, 1 - edge)).mean())
    return float(middle if below < middle <= above else above)
