"""The shares and the number of folds that `auto` stands for. They follow from the patients, never from the machine."""

import math
from statistics import median_high
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.cohort.folds import draw_folds
from cxr.labels.task import Targets
from cxr.settings import AUTO, SplitSettings

# Every count of patients here is of the smaller class, and with several findings it is that of the median one.
MOST_FOR_TEST, LEAST_FOR_TEST, SMALL_STUDY = 0.35, 0.1, 2500
VALIDATION_OF_THE_REST = 0.2
AMPLE_VALIDATION = 200
FOLDS, FOLDS_OF_MANY_IMAGES, MANY_IMAGES = 5, 3, 3000
LEAST_IN_A_FOLD = 3


class Shares(NamedTuple):
    train: float
    val: float
    test: float


def planned_shares(images: pd.DataFrame, settings: SplitSettings) -> Shares:
    """`images` are the study's own. Beyond a small study the test share falls, but the test split still grows."""
    train, val, test = (
        None if share == AUTO else float(share) for share in (settings.train, settings.val, settings.test)
    )
    rest = 1 - sum(filter(None, (train, val, test)))
    if test is None and train and val:
        test = rest
    elif test is None:
        suited = MOST_FOR_TEST * math.sqrt(SMALL_STUDY / max(_patients(images), SMALL_STUDY))
        given = float((images["given_split"] == "test").mean())
        test = min(round(given or max(suited, LEAST_FOR_TEST), 3), rest * (1 - VALIDATION_OF_THE_REST))
    val = val or (1 - train - test if train else (1 - test) * VALIDATION_OF_THE_REST)
    return Shares(*(round(share, 6) for share in (1 - val - test, val, test)))


def planned_folds(development: pd.DataFrame, settings: SplitSettings) -> int:
    """1 means no cross-fitting: `val` is large enough, or the user chose it."""
    if settings.folds != AUTO:
        return int(settings.folds)
    val = development[development["split"] == "val"]
    if settings.val != AUTO or (val["given_split"] == "val").any() or _patients(val) >= AMPLE_VALIDATION:
        return 1
    most = FOLDS if len(development) < MANY_IMAGES else FOLDS_OF_MANY_IMAGES
    return max(min(most, _patients(development) // LEAST_IN_A_FOLD), 1)


def validation_folds(development: pd.DataFrame, settings: SplitSettings) -> NDArray[np.int64]:
    """The fold, from 1, in which each image serves for validation. 0 means that it is only trained on."""
    if (count := planned_folds(development, settings)) == 1:
        return np.asarray(development["split"] == "val", np.int64)
    groups = development["group"].to_numpy(str)
    return 1 + draw_folds(Targets.of(development), groups, count, settings.seed, "lower split.folds")


def _patients(images: pd.DataFrame) -> int:
    """Findings that hardly occur have no say."""
    counts = Targets.of(images).patients(images["group"]).min(axis=1).tolist()
    return int(median_high([count for count in counts if count >= LEAST_IN_A_FOLD] or counts))
