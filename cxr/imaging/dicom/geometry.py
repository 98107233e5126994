"""What a viewer hides of a DICOM image, and which way up it hangs it."""

import math
import re

import numpy as np
from PIL import Image, ImageDraw
from pydicom import Dataset
from pydicom.pixels.utils import unpack_bits

from cxr.imaging.dicom.tags import items_of, number_of, numbers_of, text_of, values_of, words_of

# The directions of the rows and the columns, as the EXIF orientation that brings them to L\F.
_EXIF_ORIENTATIONS = {"LF": 1, "RF": 2, "RH": 3, "LH": 4, "FL": 5, "FR": 6, "HR": 7, "HL": 8}
_OVERLAY_GROUPS = range(0x6000, 0x6020, 2)
_EDGES = ("UpperHorizontal", "LowerHorizontal", "LeftVertical", "RightVertical")


def frontal_orientation(tags: Dataset) -> int:
    """1, which turns nothing, unless `PatientOrientation` is well formed and in the frontal plane."""
    directions = text_of(tags, "PatientOrientation").upper()
    match = re.fullmatch(r"([LRHF])[APLRHF]{0,2} *\\ *([LRHF])[APLRHF]{0,2}", directions)
    return _EXIF_ORIENTATIONS.get(match[1] + match[2], 1) if match else 1


def has_drawn_overlay(tags: Dataset) -> bool:
    """Many devices write an empty plane, and a bitmap shutter's plane is never drawn."""
    groups = set(_OVERLAY_GROUPS) - {_shutter_group(tags)}
    drawn = (not isinstance(data, bytes) or data.strip(b"\0") for group in groups for data in _overlay(tags, group))
    return any(drawn) or bool(items_of(tags, "GraphicAnnotationSequence"))


def shuttered(tags: Dataset, shape: tuple[int, ...]) -> np.ndarray | None:
    """The stored pixels that any shutter hides (DICOM PS3.3, C.7.6.11). A malformed shutter hides nothing."""
    shapes = {"RECTANGULAR": _rectangle, "CIRCULAR": _circle, "POLYGONAL": _polygon, "BITMAP": _bitmap}
    openings = [shapes[name](tags, *shape) for name in words_of(tags, "ShutterShape").split() if name in shapes]
    openings = [opening for opening in openings if opening is not None and opening.any()]
    if not openings:
        return None
    hidden = ~np.logical_and.reduce(np.array(openings))
    return hidden if hidden.any() and not hidden.all() else None


def _coordinates(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Shutters count from 1."""
    return np.arange(1, rows + 1)[:, None], np.arange(1, columns + 1)


def _rectangle(tags: Dataset, rows: int, columns: int) -> np.ndarray | None:
    top, bottom, left, right = (number_of(tags, f"Shutter{edge}Edge", math.nan) for edge in _EDGES)
    if not (top < bottom and left < right):
        return None
    row, column = _coordinates(rows, columns)
    return np.asarray(((top <= row) & (row <= bottom)) & ((left <= column) & (column <= right)))


def _circle(tags: Dataset, rows: int, columns: int) -> np.ndarray | None:
    centre, radius = numbers_of(tags, "CenterOfCircularShutter"), number_of(tags, "RadiusOfCircularShutter")
    if len(centre) != 2 or radius <= 0:
        return None
    row, column = _coordinates(rows, columns)
    return np.asarray((column - centre[1]) ** 2 <= radius**2 - ((row - centre[0]) * _pixel_height(tags)) ** 2)


def _pixel_height(tags: Dataset) -> float:
    """In pixel widths, the unit of a shutter's radius."""
    for keyword in ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing"):
        sides = numbers_of(tags, keyword)
        if len(sides) == 2 and all(side > 0 for side in sides):
            return sides[0] / sides[1]
    return 1


def _polygon(tags: Dataset, rows: int, columns: int) -> np.ndarray | None:
    numbers = np.array(numbers_of(tags, "VerticesOfThePolygonalShutter"))
    if len(numbers) % 2 or not (np.abs(numbers) < 2**20).all():
        return None
    vertices = numbers.reshape(-1, 2)[:, ::-1] - 1
    if len(vertices) < 3 or np.linalg.matrix_rank(vertices - vertices[0]) < 2:
        return None
    opening = Image.new("1", (columns, rows))
    ImageDraw.Draw(opening).polygon(vertices.ravel().tolist(), fill=1)
    return np.asarray(opening, bool)


def _bitmap(tags: Dataset, rows: int, columns: int) -> np.ndarray | None:
    group = _shutter_group(tags)
    data = next(iter(_overlay(tags, group)), None)
    size = [*values_of(tags, group << 16 | 0x0010), *values_of(tags, group << 16 | 0x0011)]
    if not isinstance(data, bytes) or size != [rows, columns] or 8 * len(data) < rows * columns:
        return None
    if tags.original_encoding[1] is False and tags[group, 0x3000].VR == "OW":
        data = np.frombuffer(data, ">u2", len(data) // 2).astype("<u2").tobytes()
    return np.asarray(np.asarray(unpack_bits(data))[: rows * columns].reshape(rows, columns) == 0)


def _shutter_group(tags: Dataset) -> int:
    return int(number_of(tags, "ShutterOverlayGroup")) if "BITMAP" in words_of(tags, "ShutterShape") else 0


def _overlay(tags: Dataset, group: int) -> list[object]:
    return values_of(tags, group << 16 | 0x3000)
