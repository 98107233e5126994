"""The points of the ROC, precision-recall and reliability plots. A curve that cannot be had has no rows."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import precision_recall_curve, roc_curve

from cxr.evaluation.cases import Cases, Floats
from cxr.evaluation.intervals import Proportion

MOST_POINTS = 500
RELIABILITY_BINS = 10


def roc(cases: pd.DataFrame) -> pd.DataFrame:
    arrays = Cases.of(cases)
    false_positive_rate = sensitivity = np.zeros(0)
    if arrays.has_both_classes and not arrays.unscored:
        false_positive_rate, sensitivity, _ = roc_curve(arrays.positive, arrays.score)
    return _thinned(false_positive_rate=false_positive_rate, sensitivity=sensitivity)


def precision_recall(cases: pd.DataFrame) -> pd.DataFrame:
    """In order of rising sensitivity. Each PPV holds back to the previous point: draw it as steps."""
    arrays = Cases.of(cases)
    ppv = sensitivity = np.zeros(0)
    if arrays.has_both_classes and not arrays.unscored:
        ppv, sensitivity, _ = precision_recall_curve(arrays.positive, arrays.score, drop_intermediate=True)
        # scikit-learn ends on a PPV of 1 that no threshold gives.
        ppv[-1] = ppv[-2]
    return _thinned(sensitivity=sensitivity[::-1], ppv=ppv[::-1])


def reliability(cases: pd.DataFrame) -> pd.DataFrame:
    """The mean probability and the share of positives, with its interval, in each tenth that has images."""
    arrays = Cases.of(cases)
    rows = []
    if not arrays.unscored:
        probability = expit(arrays.score)
        bins = np.minimum(probability * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(int)
        for index in np.unique(bins):
            inside = bins == index
            observed = Proportion.of(arrays.positive[inside], arrays.patient[inside])
            rows.append((probability[inside].mean(), observed.value, *observed.bounds(), inside.sum()))
    return pd.DataFrame(rows, columns=["probability", "observed", "low", "high", "images"])


def _thinned(**columns: Floats) -> pd.DataFrame:
    """Keep points evenly along the curve's length, so that no long stretch loses its corner."""
    curve = pd.DataFrame(columns)
    if len(curve) <= MOST_POINTS:
        return curve
    length = curve.diff().abs().sum(axis=1).cumsum().to_numpy()
    after = np.searchsorted(length, np.linspace(0, length[-1], MOST_POINTS // 2))
    return curve.iloc[np.union1d(after, np.maximum(after - 1, 0))].reset_index(drop=True)
