"""Dividing patients into folds."""

import numpy as np
from numpy.typing import NDArray

from cxr.errors import CxrError
from cxr.labels.task import Targets


def draw_folds(targets: Targets, groups: NDArray[np.str_], count: int, seed: int, remedy: str) -> NDArray[np.int64]:
    """The fold that holds each image out, from 0. A patient has one fold, and every fold has every class."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import

    fewest = fewest_patients(targets, groups)
    folds, strata = np.zeros(len(groups), np.int64), np.unique(targets.labels, axis=0, return_inverse=True)[1]
    if fewest >= count:
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        for fold, (_, held_out) in enumerate(splitter.split(strata, strata, groups)):
            folds[held_out] = fold
    if any(len(set(folds[members])) < count for members in targets.by_class.T):
        raise CxrError(
            f"The patients for training cannot fill {count} folds with both classes: the smaller has {fewest}. "
            f"Add images, or {remedy}."
        )
    return folds


def fewest_patients(targets: Targets, groups: NDArray[np.str_]) -> int:
    """In any class."""
    return min(len(set(groups[members])) for members in targets.by_class.T)
