"""Cross-validation folds inside the training split."""

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

from cxr.errors import CxrError


def draw_folds(labels: NDArray[np.int64], groups: NDArray[np.str_], count: int, seed: int) -> NDArray[np.int64]:
    """The fold that holds each image out. A patient has one fold, and every fold has both classes."""
    fewest = min(len(set(groups[labels == label])) for label in (0, 1))
    folds = np.zeros(len(labels), np.int64)
    if fewest >= count:
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        for fold, (_, held_out) in enumerate(splitter.split(labels, labels, groups)):
            folds[held_out] = fold
    if len(set(zip(folds, labels, strict=True))) < 2 * count:
        raise CxrError(
            f"The training split cannot fill {count} folds with both classes: the smaller has {fewest} patients. "
            "Add images, or lower sweep.folds."
        )
    return folds
