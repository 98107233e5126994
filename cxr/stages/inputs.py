"""The study's images, as later stages and reviews read them."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.imaging.pixel_store import PixelStore
from cxr.model.folder import Preprocessing
from cxr.study import Study, artifacts


def images_in_use(study: Study) -> pd.DataFrame:
    """The cohort with `split`, which is `external.NAME` for an external set."""
    cohort = artifacts.COHORT.read(study)
    splits = cohort["path"].map(artifacts.SPLITS.read(study).set_index("path")["split"])
    cohort["split"] = ("external." + cohort["external"]).where(cohort["external"] != "", splits)
    return cohort.dropna(subset="split").reset_index(drop=True)


def validation_cases(study: Study) -> pd.DataFrame:
    """Each with every recipe's logits, from a network that did not train on it."""
    images, scores = artifacts.DEVELOPMENT.read(study).query("fold > 0"), artifacts.VALIDATION.read(study)
    return images.join(scores[scores.columns.difference(images.columns)].set_axis(images.index))


def pixels_of(
    study: Study, images: pd.DataFrame, stored_as: Preprocessing | None = None
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    own = stored_as or Preprocessing.at()
    store = PixelStore(study.pixel_cache, own.reader, own.stored_side)
    return store.load(images["sha256"], [study.root / path for path in images["path"]])
