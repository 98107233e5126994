"""Whether probabilities mean what they say on new cases: the calibration slope and intercept."""

import math

import numpy as np
from scipy.special import expit

from cxr.evaluation.auc import smaller_class
from cxr.evaluation.cases import Cases, Floats, patient_totals
from cxr.evaluation.intervals import Estimate, critical_value
from cxr.evaluation.logistic import fit_intercept, fit_line

TINY = float(np.finfo(np.float64).tiny)


def calibration_slope(cases: Cases) -> Estimate:
    """1 is ideal and less is overconfident. Classes that do not overlap have no finite slope."""
    positives, negatives = cases.score[cases.positive], cases.score[~cases.positive]
    if positives.min() >= negatives.max() or negatives.min() >= positives.max():
        return Estimate()
    slope, intercept = fit_line(cases.score, cases.positive.astype(np.float64))
    fitted = expit(slope * cases.score + intercept)
    # Centring with the fit's own weights frees the slope's error from the intercept's.
    centred = cases.score - np.average(cases.score, weights=fitted * (1 - fitted))
    return _wald_interval(slope, centred, fitted, cases)


def calibration_intercept(cases: Cases) -> Estimate:
    """Taken with the slope held at 1. 0 is ideal, and more means that probabilities are too low."""
    intercept = fit_intercept(cases.score, cases.positive.astype(np.float64))
    return _wald_interval(intercept, np.ones(len(cases.score)), expit(cases.score + intercept), cases)


def _wald_interval(value: float, covariate: Floats, fitted: Floats, cases: Cases) -> Estimate:
    """The sandwich variance runs low when errors are few, so the model's own variance is its floor."""
    information = float(covariate**2 @ (fitted * (1 - fitted)))
    if information < 1e-12:
        return Estimate()
    of_images = covariate * (cases.positive - fitted)
    of_patients = patient_totals(of_images, cases.patient)
    sandwich = float(of_patients @ of_patients)
    design_effect = max(sandwich / max(float(of_images @ of_images), TINY), 1)
    # Satterthwaite's degrees of freedom: few, when a few confident errors make most of the variance.
    freedom = 2 * sandwich**2 / max(float(np.sum(of_patients**4)), TINY)
    observed = critical_value(freedom + 1) * math.sqrt(sandwich)
    expected = critical_value(smaller_class(cases)) * math.sqrt(information * design_effect)
    reach = max(observed, expected) / information
    return Estimate(value=value, low=value - reach, high=value + reach)
