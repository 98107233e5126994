"""What several stages read."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.data.manifest import read_manifest
from cxr.data.pixel_store import PixelStore
from cxr.files import read_csv
from cxr.study import Study


def pixels_of(study: Study, images: pd.DataFrame) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    return PixelStore(study.pixel_cache).load(images["sha256"], [study.root / path for path in images["path"]])


def images_in_use(study: Study) -> pd.DataFrame:
    """The cohort with `split`, which is `external.NAME` for an external set."""
    cohort = read_manifest(study.outputs / "cohort.csv")
    splits = cohort["path"].map(read_csv(study.outputs / "splits.csv").set_index("path")["split"])
    cohort["split"] = ("external." + cohort["external"]).where(cohort["external"] != "", splits)
    return cohort.dropna(subset="split").reset_index(drop=True)
