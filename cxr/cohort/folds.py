"""Dividing patients into folds."""

import warnings

import numpy as np
from numpy.typing import NDArray

from cxr.errors import CxrError
from cxr.labels.task import Targets


def draw_folds(targets: Targets, groups: NDArray[np.str_], count: int, seed: int, remedy: str) -> NDArray[np.int64]:
    """The fold that holds each image out, from 0. A patient has one fold, and every class is spread over them.

    A rare finding may leave some folds without a class, but not every finding may.
    """
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import

    fewest = int(targets.patients(groups).min(axis=1).max())
    folds, strata = np.zeros(len(groups), np.int64), rarest_class(targets.by_class)
    if fewest >= count:
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # of a class that is smaller than the number of folds
            for fold, (_, held_out) in enumerate(splitter.split(strata, strata, groups)):
                folds[held_out] = fold
    if not np.all([targets[folds == fold].has_both_classes for fold in range(count)], axis=0).any():
        raise CxrError(
            f"The patients for training cannot fill {count} folds with both classes: the smaller has {fewest}. "
            f"Add images, or {remedy}."
        )
    return folds


def rarest_class(members: NDArray[np.bool_]) -> NDArray[np.intp]:
    """For each row, the column that has the fewest members among those that it belongs to."""
    return np.asarray(np.where(members, members.sum(axis=0), len(members) + 1).argmin(axis=1))
