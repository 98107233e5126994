"""Images that a program already holds: arrays, Pillow images and pydicom datasets."""

import io
from typing import Any

import numpy as np
from PIL import Image

from cxr.errors import CxrError
from cxr.imaging.decoding import GreyLevels, UnreadableImage, check_single, check_size
from cxr.imaging.picture_files import from_pillow, from_samples

COLOUR_CHANNELS = (1, 3, 4)


def is_dataset(source: object) -> bool:
    return hasattr(source, "save_as")  # which spares a host that meets no DICOM the import of pydicom


def is_one_array(source: Any) -> bool:
    """And not a stack of them."""
    shape: tuple[int, ...] = getattr(source, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in COLOUR_CHANNELS)


def dicom_bytes(dataset: Any) -> bytes:
    content = io.BytesIO()
    dataset.save_as(content)
    return content.getvalue()


def levels_of(source: Any) -> GreyLevels:
    """An array is rows × columns with bone bright, and may have colour channels last."""
    if isinstance(source, Image.Image):
        check_size(source.height, source.width)
        check_single(getattr(source, "n_frames", 1) if source.format != "MPO" else 1)
        return from_pillow(source)
    values = np.asarray(source)
    if not is_one_array(values) or values.dtype.kind not in "uif":
        raise UnreadableImage(f"it is an array of the shape {values.shape} and type {values.dtype}, and no picture")
    check_size(*values.shape[:2])
    return from_samples(values, str(values.dtype), has_alpha=values.shape[2:] == (4,))


def require_an_image(source: object) -> None:
    if not (isinstance(source, Image.Image) or hasattr(source, "shape")):
        raise CxrError(
            f"An image cannot be given as a {type(source).__name__}. "
            "Give a path, a file's bytes, an array, a Pillow image or a pydicom dataset."
        )
