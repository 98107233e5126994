"""Shortcut probes: small models that never see the lungs. Whatever they achieve, a network can achieve by cheating."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from cxr.audit.alignment import shrunk

FOLDS = 5
THUMBNAIL = 32
FRAME = 3
MOST_IN_A_CLASS = 5000  # in the audit, which only warns. The gate fits its probes on every image

Features = dict[str, NDArray[np.floating]]


def probe_features(images: pd.DataFrame, pixels: NDArray[np.uint8], rows: NDArray[np.int64]) -> Features:
    frame = np.ones((THUMBNAIL, THUMBNAIL), bool)
    frame[FRAME:-FRAME, FRAME:-FRAME] = False
    border = np.empty((len(rows), frame.sum()), np.float32)
    for start in range(0, len(rows), 512):
        border[start : start + 512] = shrunk(pixels[rows[start : start + 512]], THUMBNAIL)[:, frame]

    width, height, size = (images[column].to_numpy(float) for column in ("width", "height", "bytes"))
    age = pd.to_numeric(images["age"], errors="coerce").fillna(-1)
    return {
        "border": border,
        "file": np.column_stack(
            [width, height, width / height, size, size / width / height, _one_hot(images[["format", "mode"]])]
        ),
        "metadata": np.column_stack([age, _one_hot(images[["site", "view", "scanner", "sex"]])]),
    }


def _one_hot(columns: pd.DataFrame) -> Any:
    return OneHotEncoder(max_categories=40, sparse_output=False, dtype=np.float32).fit_transform(columns)


def probe_scores(
    features: Features, labels: NDArray[np.int64], fit_on: Any, score: Any
) -> dict[str, NDArray[np.float64]]:
    """Fits each probe on the rows `fit_on`, and scores the rows `score`. None can be fitted on one class."""
    scores = {}
    for name, values in features.items() if len(set(labels[fit_on])) == 2 else ():
        probe = (
            make_pipeline(StandardScaler(), LogisticRegression(C=0.1, solver="newton-cholesky"))
            if name == "border"
            else HistGradientBoostingClassifier(max_iter=60, max_depth=4, min_samples_leaf=5, early_stopping=False)
        )
        # These fits are too small to share out, and OpenMP threads that wait for a busy core stall for long.
        with threadpool_limits(1):
            scores[name] = probe.fit(values[fit_on].astype(float), labels[fit_on]).decision_function(values[score])
    return scores


def out_of_fold_scores(
    features: Features, labels: NDArray[np.int64], groups: pd.Series
) -> dict[str, NDArray[np.float64]]:
    """Each image's, from probes that were fitted on other patients. Too few patients give none."""
    scores = {name: np.zeros(len(labels)) for name in features}
    if groups.groupby(labels).nunique().reindex([0, 1], fill_value=0).min() < FOLDS:
        return {}
    for fit_on, score in _folds().split(labels, labels, groups):
        for name, own in probe_scores(features, labels, fit_on, score).items():
            scores[name][score] = own
    return scores


def _folds() -> StratifiedGroupKFold:
    return StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0)


def cross_validated_aucs(features: Features, labels: NDArray[np.int64], groups: pd.Series) -> dict[str, float]:
    """The mean over folds that keep each patient together. The images are in no meaningful order.

    A probe to which all images look the same has no AUC.
    """
    rows = np.sort(np.concatenate([np.flatnonzero(labels == label)[:MOST_IN_A_CLASS] for label in (0, 1)]))
    features, aucs = {name: own for name, own in features.items() if np.ptp(own[rows], axis=0).any()}, []
    for parts in _folds().split(rows, labels[rows], groups.iloc[rows]):
        fit_on, score = (rows[part] for part in parts)
        if len(set(labels[score])) == len(set(labels[fit_on])) == 2:
            scores = probe_scores(features, labels, fit_on, score)
            aucs.append({name: roc_auc_score(labels[score], values) for name, values in scores.items()})
    return {str(name): round(float(auc), 4) for name, auc in pd.DataFrame(aucs).mean().items()}
