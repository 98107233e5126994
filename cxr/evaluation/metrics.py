"""Every figure that is reported for a set of cases."""

import math

import numpy as np
import pandas as pd
from scipy.special import expit

from cxr.evaluation.auc import auc, average_precision
from cxr.evaluation.cases import Cases, count_patients
from cxr.evaluation.intervals import Estimate, Proportion, Result, mean_penalty, predictive_value, proportion
from cxr.evaluation.miscalibration import calibration_intercept, calibration_slope

RANKING_METRICS = ("auc", "average_precision")
CALL_METRICS = ("accuracy", "accuracy_at_half", "sensitivity", "specificity", "f1", "ppv", "npv")
PROBABILITY_METRICS = ("loss", "brier", "calibration_slope", "calibration_intercept")
METRICS = RANKING_METRICS + CALL_METRICS + PROBABILITY_METRICS
PREVALENCE_METRICS = ("ppv_at_prevalence", "npv_at_prevalence")


class Summary(Result):
    """`by_patient` has the figures that the gate judges. `metrics` and the confusion counts are of images.

    A patient with images of both labels counts in both classes.
    """

    images: int
    patients: int
    positive_patients: int
    negative_patients: int
    true_positives: int
    false_negatives: int
    true_negatives: int
    false_positives: int
    metrics: dict[str, Estimate]
    by_patient: dict[str, Estimate]


def summarise(cases: pd.DataFrame, prevalence: float | None = None) -> Summary:
    """One image without a finite score voids every metric: leaving it out could flatter the model."""
    arrays = Cases.of(cases)
    positive, flagged = arrays.positive, arrays.flagged
    metrics = dict.fromkeys(METRICS + (PREVALENCE_METRICS if prevalence is not None else ()), Estimate())
    by_patient = dict.fromkeys(("auc", "sensitivity", "specificity", "refused"), Estimate())
    if len(cases) and not arrays.unscored:
        exams = arrays.by_patient()
        by_patient |= _rates(exams) | {"refused": Proportion.of_patients(exams.refused, exams).estimate()}
        if arrays.follow_up.any():
            by_patient |= _rates(arrays[~arrays.follow_up].by_patient(), "first_")
        metrics |= _at_threshold(arrays) | _of_probabilities(arrays)
        if arrays.has_both_classes:
            metrics |= _of_scores(arrays)
            by_patient["auc"] = auc(exams)
            if prevalence is not None:
                metrics |= _at_prevalence(exams, prevalence)
    positive_patients, negative_patients = arrays.patients_by_class
    return Summary(
        images=len(cases),
        patients=count_patients(arrays.patient),
        positive_patients=positive_patients,
        negative_patients=negative_patients,
        true_positives=int((positive & flagged).sum()),
        false_negatives=int((positive & ~flagged).sum()),
        true_negatives=int((~positive & ~flagged).sum()),
        false_positives=int((~positive & flagged).sum()),
        metrics=metrics,
        by_patient=by_patient,
    )


def rates_by_patient(exams: Cases) -> dict[str, Proportion]:
    """Sensitivity and specificity. A class with no patients has no rate."""
    classes = {"sensitivity": exams[exams.positive], "specificity": exams[~exams.positive]}
    return {name: Proportion.of_patients(own.correct, own) for name, own in classes.items() if len(own)}


def _rates(exams: Cases, prefix: str = "") -> dict[str, Estimate]:
    return {prefix + name: rate.estimate() for name, rate in rates_by_patient(exams).items()}


def _at_threshold(cases: Cases) -> dict[str, Estimate]:
    everyone = np.ones(len(cases.positive), bool)
    among = {"accuracy": everyone, "sensitivity": cases.positive, "specificity": ~cases.positive}
    # With one class these would be 0 or 1 whatever the model does.
    if cases.has_both_classes:
        among |= {"ppv": cases.flagged, "npv": ~cases.flagged, "f1": cases.positive | cases.flagged}
    metrics = {name: proportion(cases.correct[rows], cases.patient[rows]) for name, rows in among.items()}
    if "f1" in metrics:
        # F1 rises with the Jaccard index, which is a plain proportion.
        metrics["f1"] = Estimate(**{part: 2 * share / (1 + share) for part, share in metrics["f1"]})
    return metrics


def _of_probabilities(cases: Cases) -> dict[str, Estimate]:
    losses = np.logaddexp(0, np.where(cases.positive, -cases.score, cases.score))
    # Among n images, even a calibrated model may be wrong once at odds of n to 1.
    unseen_loss = max(float(losses.max()), math.log1p(len(losses)))
    correct_at_half = ((cases.score >= 0) == cases.positive) & ~cases.refused
    return {
        "accuracy_at_half": proportion(correct_at_half, cases.patient),
        "loss": mean_penalty(losses, cases.patient, unseen_loss),
        "brier": mean_penalty((expit(cases.score) - cases.positive) ** 2, cases.patient, unseen=1, ceiling=1),
    }


def _of_scores(cases: Cases) -> dict[str, Estimate]:
    return {
        "auc": auc(cases),
        "average_precision": average_precision(cases),
        "calibration_slope": calibration_slope(cases),
        "calibration_intercept": calibration_intercept(cases),
    }


def _at_prevalence(exams: Cases, prevalence: float) -> dict[str, Estimate]:
    sensitivity, specificity = rates_by_patient(exams).values()
    missed, false_alarms = (Proportion(1 - rate.value, rate.size) for rate in (sensitivity, specificity))
    return {
        "ppv_at_prevalence": predictive_value(sensitivity, false_alarms, prevalence),
        "npv_at_prevalence": predictive_value(specificity, missed, 1 - prevalence),
    }
