"""The stored pixels of a study's images."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.data.images import READER_VERSION
from cxr.data.pixel_store import PixelStore
from cxr.study import Study


def pixels_of(
    study: Study, images: pd.DataFrame, reader: int = READER_VERSION
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    return PixelStore(study.pixel_cache, reader).load(images["sha256"], [study.root / path for path in images["path"]])
