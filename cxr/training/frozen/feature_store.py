"""Each picture's features under each backbone, so that a frozen one sees it once. A cache, like the pixel store."""

import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from cxr.files import current_cache, replacing

Features = dict[str, NDArray[np.float32]]  # by picture
_ONE_WRITER = threading.Lock()  # with Dask, two recipes may run at once


class FeatureStore:
    """`version` names the code that makes features, and an `extractor` the weights and preprocessing."""

    def __init__(self, cache: Path, version: str) -> None:
        self._folder = current_cache(cache, version)

    def read(self, extractor: str) -> Features:
        return _read(self._folder / f"{extractor}.npz")

    def add(self, extractor: str, pictures: Sequence[str], features: NDArray[np.float32]) -> None:
        with _ONE_WRITER:
            if new := dict(zip(pictures, features, strict=True)):
                _write(self._folder / f"{extractor}.npz", self.read(extractor) | new)


def keep_features(cache: Path, pictures: Collection[str]) -> None:
    for path in list(cache.glob("*/*")):
        kept = {picture: row for picture, row in _read(path).items() if picture in pictures}
        if kept:
            _write(path, kept)
        else:
            path.unlink()


def _read(path: Path) -> Features:
    """A missing or damaged file holds nothing. The archive's checksums show damage."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return dict(zip(archive["pictures"].astype(str).tolist(), archive["features"], strict=True))
    except (OSError, BadZipFile, ValueError, KeyError, EOFError):
        return {}


def _write(path: Path, features: Features) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, pictures=np.array(list(features), dtype=bytes), features=np.stack(list(features.values())))
