"""Platt scaling: from a network's logits to probabilities that hold on validation, or at a clinic."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy.special import expit, logit

from cxr.errors import CxrError
from cxr.evaluation.cases import Floats
from cxr.evaluation.logistic import fit_intercept, fit_line

# The spread left to a useless network's scores: too small to claim anything, enough to keep their order.
LEAST_SPREAD = 1e-3


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    slope: float = Field(gt=0)
    intercept: float
    prevalence: float | None = None  # at which the probabilities hold, if not at validation's own
    shift: float = 0  # the part of the intercept that moves them there

    def score(self, logits: ArrayLike) -> Floats:
        return self.slope * np.asarray(logits, dtype=np.float64) + self.intercept

    def at_the_clinic(self, probability: float) -> float:
        """From one that holds at the study's prevalence."""
        return float(expit(logit(probability) + self.shift)) if self.shift else probability

    def probability(self, logits: ArrayLike) -> Floats:
        return np.asarray(expit(self.score(logits)))


def fit_calibration(logits: ArrayLike, labels: ArrayLike, prevalence: float | None = None) -> Calibration:
    """The slope stays positive, so an inverted network keeps its ranking and its poor AUC."""
    raw, positive = np.asarray(logits, dtype=np.float64), np.asarray(labels) == 1
    check_validation(raw, positive)
    positives, negatives = positive.sum(), (~positive).sum()
    # Platt's targets stop short of 0 and 1, which keeps the fit finite when the classes do not overlap.
    targets = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    slope = 1.0
    if np.ptp(raw) > 1e-12 * max(np.abs(raw).max(), 1):
        slope = max(fit_line(raw, targets)[0], LEAST_SPREAD / float(raw.std()))
    shift = float(logit(prevalence) - logit(targets.mean())) if prevalence else 0  # Bayes' rule
    intercept = fit_intercept(slope * raw, targets) + shift
    return Calibration(slope=slope, intercept=intercept, prevalence=prevalence, shift=shift)


def check_validation(outputs: Floats, positive: NDArray[np.bool_]) -> None:
    """Refuse a validation split on which nothing can be tuned."""
    if outputs.ndim != 1 or outputs.shape != positive.shape:
        raise ValueError(f"expected one output a label, got shapes {outputs.shape} and {positive.shape}")
    if positive.all() or not positive.any():
        raise CxrError(
            f"The validation split has {positive.sum()} positive and {(~positive).sum()} negative images, "
            "and needs both. Add more patients with `cxr data add`."
        )
    if unscored := int((~np.isfinite(outputs)).sum()):
        raise CxrError(
            f"The network gave no finite score for {unscored} of {len(outputs)} validation images, so its "
            "training has probably diverged. Lower train.lr and run again."
        )
