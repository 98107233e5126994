"""The one reader and the one resize, for training, evaluation and prediction alike."""

import io
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal, TypeAlias, cast

import numpy as np
from PIL import Image

from cxr.errors import CxrError
from cxr.imaging.decoding import RULES_OF_VERSION, GreyLevels, Rules, UnreadableImage, as_float, reading
from cxr.imaging.in_memory import dicom_bytes, is_dataset, levels_of, require_an_image
from cxr.imaging.outliers import clip_outliers
from cxr.imaging.picture_files import read_picture

if TYPE_CHECKING:
    from pydicom import Dataset

    from cxr.imaging.dicom.header import DicomHeader

PHANTOM_MARK = "cxr synthetic phantom"
READER_VERSION = 2

Source: TypeAlias = "str | os.PathLike[str] | bytes | np.ndarray | Image.Image | Dataset"

_SIGNATURE_BYTES = 132
# In order: a DICOM preamble may itself be a TIFF header.
_SIGNATURES = [
    ("DICOM", rb".{128}DICM"),
    ("PNG", rb"\x89PNG\r\n\x1a\n"),
    ("JPEG", rb"\xff\xd8\xff"),
    ("TIFF", rb"II[*+]\0|MM\0[*+]"),
    ("BMP", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
    ("WEBP", rb"RIFF.{4}WEBP"),
    # Without a preamble: an early tag of group 2 or 8, then its type or a short length.
    ("DICOM", rb"[\x02\x08]\0[\0-\x18]\0(UL|OB|UI|CS|DA|[\x02-\x7f]\0\0\0)"),
    ("DICOM", rb"\0\x08\0[\0-\x18](UL|UI|CS|DA)"),
]


@dataclass(frozen=True)
class Radiograph:
    pixels: np.ndarray
    format: str
    mode: str
    header: "DicomHeader | None" = None


def kind_of(path: Path) -> Literal["picture", "dicom"] | None:
    """What the file's first bytes say it is. Raises `OSError` if it cannot be opened."""
    with path.open("rb") as file:
        file_format = _format_of(file.read(_SIGNATURE_BYTES))
    if file_format is None:
        return None
    return "dicom" if file_format == "DICOM" else "picture"


def is_phantom(path: Path) -> bool:
    """Phantoms carry their mark in a comment ahead of the pixels, so nothing needs decoding."""
    with path.open("rb") as file:
        return PHANTOM_MARK.encode() in file.read(256)


def read_image(source: Source) -> np.ndarray:
    """A 2-D float32 array at the file's own size, bone bright, stretched to run from 0 to 1."""
    return decode(source).pixels


def decode(source: Source, version: int = READER_VERSION) -> Radiograph:
    """The pixels that this version of the reader gives, and how they were stored."""
    if version not in RULES_OF_VERSION:
        raise CxrError(f"This cxr has image readers 1 to {READER_VERSION}, and not {version}. Upgrade cxr.")
    rules = RULES_OF_VERSION[version]
    if isinstance(source, str | os.PathLike):
        with reading(os.fspath(source)), Path(source).open("rb") as file:
            return _decode(file, rules)
    if isinstance(source, bytes) or is_dataset(source):
        with reading("the image"):
            return _decode(io.BytesIO(source if isinstance(source, bytes) else dicom_bytes(source)), rules)
    require_an_image(source)
    with reading("the image"):
        levels = levels_of(source)
        # What `read_image` gave has had its outliers clipped, and must come through unchanged.
        was_read = levels.mode == "float32" and (levels.values.min(), levels.values.max()) == (0, 1)
        return _radiograph(levels if was_read else _clipped(levels, rules), "array")


def to_square(pixels: np.ndarray, side: int) -> np.ndarray:
    """Squash 0..1 pixels to a uint8 square. Pillow widens its filter when it shrinks, so nothing aliases."""
    image = Image.fromarray(np.asarray(pixels, dtype=np.float32))
    square = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
    return np.asarray(np.rint(square.clip(0, 1) * 255), dtype=np.uint8)


def _format_of(start: bytes) -> str | None:
    return next((name for name, pattern in _SIGNATURES if re.match(pattern, start, re.DOTALL)), None)


def _decode(file: BinaryIO, rules: Rules) -> Radiograph:
    start = file.read(_SIGNATURE_BYTES)
    if not start:
        raise UnreadableImage("it is empty")
    file_format = _format_of(start)
    if file_format is None:
        raise UnreadableImage("its content is not a PNG, JPEG, TIFF, BMP, WebP or DICOM image")
    file.seek(0)
    if file_format == "DICOM":
        from cxr.imaging.dicom.grey_levels import read_dicom  # a host that meets no DICOM needs no pydicom

        levels, header = read_dicom(file, rules)
        return _radiograph(levels, file_format, header)
    return _radiograph(_clipped(read_picture(file, file_format), rules), file_format)


def _clipped(levels: GreyLevels, rules: Rules) -> GreyLevels:
    return replace(levels, values=clip_outliers(levels.values, levels.excluded())) if rules.outliers else levels


def _radiograph(levels: GreyLevels, file_format: str, header: "DicomHeader | None" = None) -> Radiograph:
    return Radiograph(_upright(_stretch(levels), levels.orientation), file_format, levels.mode, header)


def _stretch(levels: GreyLevels) -> np.ndarray:
    """Darkest to 0 and brightest to 1: a file's bit depth does not say what range its picture uses."""
    outside = levels.excluded()
    inside = levels.values if outside is None else levels.values[~outside]
    darkest, brightest = as_float(np.array([inside.min(), inside.max()] if inside.size else [0, 0]))
    if darkest == brightest:
        raise UnreadableImage("it is blank, with the same value in every pixel")
    values: np.ndarray = np.subtract(levels.values, darkest, dtype=darkest.dtype)
    if outside is not None:
        values[outside] = 0
    values /= brightest - darkest
    if levels.shutter is not None and levels.shutter_level:
        values[levels.shutter] = levels.shutter_level
    return values.astype(np.float32, copy=False)


def _upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Undo one of the eight EXIF orientations."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def header_of_unreadable(source: Source) -> "DicomHeader | None":
    """A file whose pixels are damaged may still say which examination it belongs to."""
    with suppress(UnreadableImage), reading("the image"):
        content = dicom_bytes(source) if is_dataset(source) else source
        with io.BytesIO(content) if isinstance(content, bytes) else Path(cast(str, content)).open("rb") as file:
            if _format_of(file.read(_SIGNATURE_BYTES)) == "DICOM":
                from cxr.imaging.dicom.header import header_of
                from cxr.imaging.dicom.tags import read_tags

                file.seek(0)
                return header_of(*read_tags(file))
    return None
