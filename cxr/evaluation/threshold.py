"""The operating point, chosen on validation. A case is positive when its probability reaches it."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads `stats` only when it is used
from scipy import special

from cxr.errors import CxrError
from cxr.evaluation.calibration import check_validation
from cxr.evaluation.cases import Cases, Floats, count_patients
from cxr.settings import AUTO, ThresholdRule

USUAL_SENSITIVITY = 0.95
NEARLY_AS_LIKELY = 0.99
CUTS_TRIED = 200


class Aim(NamedTuple):
    """What `sensitivity: auto` aims at. `log_chance` of passing is a function of the sensitivity and specificity."""

    least_sensitivity: float
    log_chance: Callable[[Floats, Floats], Floats]


def choose_threshold(images: Cases, settings: ThresholdRule, aim: Aim) -> float:
    """The scores are calibrated logits at the study's prevalence. A rate holds by patient and by image."""
    if settings.value is not None:
        return settings.value
    check_validation(images.score, images.positive)
    patients = images.by_patient()
    sensitivity = USUAL_SENSITIVITY if settings.sensitivity == AUTO else float(settings.sensitivity)
    if settings.method == "youden":
        cut = _youden(patients)
    elif settings.method == "specificity":
        below = max(_reached_by(cases[~cases.positive], settings.specificity, -1) for cases in (images, patients))
        cut = np.nextafter(below, np.inf)
    elif settings.confidence is not None:
        cut = _cut_with_confidence(images[images.positive], sensitivity, settings.confidence)
    elif settings.sensitivity == AUTO:
        cut = _likeliest_to_pass(images[~(images.positive & images.follow_up)].by_patient(), aim)
    else:
        cut = min(_reached_by(cases[cases.positive], sensitivity) for cases in (images, patients))
    return _middle_of_gap(cut, images)


def how_set(settings: Mapping[str, Any], finding: str = "") -> str:
    """From a version's recorded settings."""
    section = f"threshold.findings.{finding}" if f"threshold.findings.{finding}.method" in settings else "threshold"
    own = ThresholdRule(
        **{name: settings[key] for name in ThresholdRule.model_fields if (key := f"{section}.{name}") in settings}
    )
    if own.method == "fixed":
        return "typed into params.yaml, not chosen on validation"
    if own.method == "youden":
        return "chosen on validation for the greatest sensitivity plus specificity"
    if own.method == "specificity":
        return f"chosen on validation for a specificity of {100 * own.specificity:g}%"
    if own.sensitivity == AUTO and own.confidence is None:
        return "chosen on validation for the best chance of clearing both floors"
    target = USUAL_SENSITIVITY if own.sensitivity == AUTO else float(own.sensitivity)
    confidence = f" with {100 * own.confidence:g}% confidence" if own.confidence else ""
    return f"chosen on validation for a sensitivity of {100 * target:g}%{confidence}"


def _reached_by(cases: Cases, share: float, sign: int = 1) -> float:
    """The highest score that this share of the cases reach. With sign -1, the lowest that they do not exceed."""
    order = np.argsort(-sign * cases.score)
    # Rounding keeps 0.07 * 100 from counting as more than 7.
    reached = (np.cumsum(cases.weight[order]) / cases.weight.sum()).round(9)
    return float(cases.score[order][np.searchsorted(reached, share)])


def _likeliest_to_pass(patients: Cases, aim: Aim) -> float:
    """Where several cuts are about as likely to pass, the one nearest to the usual sensitivity."""
    positives, negatives = patients[patients.positive], patients[~patients.positive]
    highest = _reached_by(positives, aim.least_sensitivity)
    cuts = np.linspace(min(positives.score.min(), np.median(negatives.score)), highest, CUTS_TRIED)
    sensitivity, specificity = _smooth_share_right(positives, cuts), _smooth_share_right(negatives, cuts)
    chances = aim.log_chance(sensitivity, specificity)
    likely = chances >= chances.max() + math.log(NEARLY_AS_LIKELY)
    return float(cuts[likely][np.abs(sensitivity[likely] - USUAL_SENSITIVITY).argmin()])


def _smooth_share_right(cases: Cases, cuts: Floats) -> Floats:
    """With Silverman's bandwidth, so that the cut does not follow the few patients next to it."""
    spread = min(cases.score.std(), scipy.stats.iqr(cases.score, scale="normal"))
    width = max(0.9 * spread * count_patients(cases.patient) ** -0.2, 1e-9)
    side, weights = np.where(cases.positive, 1, -1), cases.weight * ~cases.refused / cases.weight.sum()
    return np.array([special.ndtr(side * (cases.score - cut) / width) @ weights for cut in cuts])


def _cut_with_confidence(positives: Cases, sensitivity: float, confidence: float) -> float:
    if sensitivity == 1:
        raise CxrError(
            "No number of patients can show a sensitivity of 1 with confidence. "
            "Lower threshold.sensitivity, or unset threshold.confidence."
        )
    # Order statistics need independent values, so each patient counts once, by their hardest image.
    hardest = np.sort(pd.Series(positives.score).groupby(positives.patient).min())
    patients = len(hardest)
    safe = scipy.stats.binom.sf(np.arange(patients), patients, 1 - sensitivity) >= confidence
    if not safe.any():
        needed = max(math.ceil(math.log1p(-confidence) / math.log(sensitivity)), patients + 1)
        raise CxrError(
            f"Holding a sensitivity of {sensitivity:g} with confidence {confidence:g} needs {needed} "
            f"positive patients in the validation split, which has {patients}. "
            "Add more with `cxr data add`, or lower or unset threshold.confidence."
        )
    return float(hardest[safe.sum() - 1])


def _youden(cases: Cases) -> float:
    """Among ties the most sensitive wins."""
    gains = np.where(cases.positive, 1 / cases.weight[cases.positive].sum(), -1 / cases.weight[~cases.positive].sum())
    scores, position = np.unique(cases.score, return_inverse=True)
    from_the_top = np.cumsum(np.bincount(position, gains * cases.weight)[::-1])[::-1]
    return float(scores[from_the_top.round(9).argmax()])


def _middle_of_gap(cut: float, cases: Cases) -> float:
    """Go down past every positive that costs no specificity, then halfway to the next negative. A probability."""
    cleared = cases.score[~cases.positive & (cases.score < cut)]
    if not len(cleared):
        return float(special.expit(cases.score[cases.positive].min()))
    below = cleared.max()
    above = cases.score[cases.score > below].min(initial=np.inf)
    middle = special.expit((below + min(above, cases.score.max() + 1)) / 2)
    return float(middle if middle > special.expit(below) else special.expit(above))
