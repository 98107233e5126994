"""Logistic regression on one score. SciPy's solvers are slow to import, and scoring needs none."""

import numpy as np
from scipy.special import expit

from cxr.evaluation.cases import Floats


def fit_line(scores: Floats, targets: Floats) -> tuple[float, float]:
    """The slope and intercept of greatest likelihood. Scores must vary, and must not separate the targets."""
    from scipy.optimize import minimize

    centre, spread = scores.mean(), scores.std()
    design = np.column_stack([(scores - centre) / spread, np.ones(len(scores))])

    def loss(line: Floats) -> tuple[float, Floats]:
        fitted = design @ line
        return np.sum(np.logaddexp(0, fitted) - targets * fitted), design.T @ (expit(fitted) - targets)

    def curvature(line: Floats) -> Floats:
        probability = expit(design @ line)
        return np.asarray((design.T * probability * (1 - probability)) @ design)

    best = minimize(loss, np.zeros(2), jac=True, hess=curvature, method="Newton-CG", options={"xtol": 1e-8})
    slope, intercept = best.x
    return float(slope / spread), float(intercept - slope * centre / spread)


def fit_intercept(scores: Floats, targets: Floats) -> float:
    """The shift of the scores that makes the mean probability equal the mean target."""
    from scipy.optimize import brentq

    share = targets.mean()
    prior = np.log(share / (1 - share))
    lowest, highest = prior - scores.max() - 1, prior - scores.min() + 1
    positive = targets.sum()

    def excess(shift: float) -> float:
        # Summing the two tails apart keeps their balance when probabilities round to 0 and 1.
        shifted = scores + shift
        above = shifted >= 0
        return float((above.sum() - positive) + expit(-np.abs(shifted)) @ np.where(above, -1.0, 1.0))

    return float(brentq(excess, lowest, highest, maxiter=1000))
