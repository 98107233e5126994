"""The stored pixels of a study's images."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.data.pixel_store import PixelStore
from cxr.study import Study


def pixels_of(study: Study, images: pd.DataFrame) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    return PixelStore(study.pixel_cache).load(images["sha256"], [study.root / path for path in images["path"]])
