"""What a model saw on validation, for later batches to be compared with. Only aggregates, since it goes to MLflow."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import special

from cxr.evaluation.cases import Floats, effective_patients

AXES, PATIENTS_PER_AXIS = 8, 5
SCORE_BINS = 5
CHANCE = 0.005  # for each check, so that all of them together stay well under 5%
FEWEST_PATIENTS = 20


class Reference(BaseModel):
    """Features are kept as their mean, their principal axes and the variance along each. Scores are raw logits."""

    members: int = 1  # how many of the model's, from the first, gave these features and scores
    images: int
    patients: float  # the effective number
    refused: int
    centre: list[float]
    axes: list[list[float]]
    variances: list[float]
    score_edges: list[float]
    score_shares: list[float]
    performance: dict[str, tuple[float, ...]] = {}  # the value and its 95% interval

    def positions(self, features: NDArray[np.floating]) -> Floats:
        """Along each axis, in standard deviations."""
        axes = np.array(self.axes).reshape(-1, len(self.centre))
        return np.asarray((features - np.array(self.centre)) @ axes.T / np.sqrt(self.variances))

    def chance_of(self, shift: Floats, patients: float) -> float:
        return chance_of_shift(shift, 1 / self.patients + 1 / patients, self.patients)


def chance_of_shift(shift: Floats, variance: float, known: float) -> float:
    """That a mean of this `variance` is so far out by luck: Hotelling's test, with a spread from `known` patients."""
    axes, t_squared = len(shift), shift @ shift / variance
    return float(special.fdtrc(axes, known - axes, t_squared * (known - axes) / (axes * (known - 1))))


def bin_shares(logits: Floats, edges: list[float]) -> Floats:
    return np.bincount(np.searchsorted(edges, logits), minlength=len(edges) + 1) / len(logits)


def patients_among(groups: pd.Series) -> float:
    return effective_patients(pd.factorize(groups)[0])


def describe_validation(cases: pd.DataFrame, features: NDArray[np.floating], members: int = 1) -> Reference:
    """`cases` has `group`, `logit` and `refused`."""
    patients, logits = patients_among(cases["group"]), cases["logit"].to_numpy(float)
    centre = features.mean(0, dtype=np.float64)
    _, lengths, axes = np.linalg.svd(features - centre, full_matrices=False)
    # An axis of a handful of patients would be mostly chance, and would come close to describing one of them.
    count = min(AXES, int(patients // PATIENTS_PER_AXIS), int((lengths > 1e-4 * lengths[0] + 1e-9).sum()))
    edges = np.unique(np.quantile(logits, np.arange(1, SCORE_BINS) / SCORE_BINS)).tolist()
    return Reference(
        members=members,
        images=len(cases),
        patients=patients,
        refused=int((cases["refused"] > 0).sum()),
        centre=centre.tolist(),
        axes=axes[:count].round(6).tolist(),
        variances=(lengths[:count] ** 2 / (len(cases) - 1)).tolist(),
        score_edges=edges,
        score_shares=bin_shares(logits, edges).tolist(),
    )
