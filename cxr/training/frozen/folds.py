"""Cross-validation folds inside the training split."""

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

from cxr.errors import CxrError
from cxr.labels.task import Targets


def draw_folds(targets: Targets, groups: NDArray[np.str_], count: int, seed: int) -> NDArray[np.int64]:
    """The fold that holds each image out. A patient has one fold, and every fold has every class."""
    fewest = min(len(set(groups[members])) for members in targets.by_class.T)
    folds, strata = np.zeros(len(groups), np.int64), np.unique(targets.labels, axis=0, return_inverse=True)[1]
    if fewest >= count:
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        for fold, (_, held_out) in enumerate(splitter.split(strata, strata, groups)):
            folds[held_out] = fold
    if any(len(set(folds[members])) < count for members in targets.by_class.T):
        raise CxrError(
            f"The training split cannot fill {count} folds with both classes: the smaller has {fewest} patients. "
            "Add images, or lower sweep.folds."
        )
    return folds
