"""What the decoders of all formats share: their rules, their result, their refusal and the size limit."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from cxr.errors import CxrError

MAX_MEGAPIXELS = 150
TOO_LARGE = f"it is too large, past the limit of {MAX_MEGAPIXELS} megapixels"


class UnreadableImage(CxrError):
    """A file that gives no radiograph. `cause` quotes neither the file's name nor text from inside it."""

    def __init__(self, cause: str, name: str = "the image") -> None:
        super().__init__(cause, name)
        self.cause = cause
        self.name = name

    def __str__(self) -> str:
        return (
            f"Cannot read {self.name}: {self.cause}. "
            "Export it again as one PNG, JPEG, TIFF, BMP, WebP or DICOM image, or leave it out."
        )


@dataclass(frozen=True)
class Rules:
    """Every way in which the reader's versions differ. A model is served by the version that it was trained with."""

    outliers: bool = False
    shutters: bool = False
    orientation: bool = False
    codestream_depth: bool = False
    table_signs: bool = False


RULES_OF_VERSION = {
    1: Rules(),
    2: Rules(outliers=True, shutters=True, orientation=True, codestream_depth=True, table_signs=True),
}


@dataclass(frozen=True)
class GreyLevels:
    """A 2-D picture on any scale, bone high, with the EXIF `orientation` that is still to be undone.

    `outside` marks padding, transparent and shuttered pixels. They are shown black, or `shutter_level` under `shutter`.
    """

    values: np.ndarray
    mode: str
    outside: np.ndarray | None = None
    shutter: np.ndarray | None = None
    shutter_level: float = 0
    orientation: object = 1

    def excluded(self) -> np.ndarray | None:
        """The pixels that are outside the picture, or are no finite number."""
        return either(self.outside, not_finite(self.values))


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Their warnings quote tag values, and Pillow's about size starts below our limit.

    Filters belong to the whole process, so threads that decode must all start and end inside one such block.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(PIL|pydicom)\.")
        yield


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever stops the reading of a file into an `UnreadableImage` that names it."""
    try:
        with quiet_decoders():
            yield
    except UnreadableImage as error:
        raise UnreadableImage(error.cause, name) from None
    except (ImportError, MemoryError):
        raise  # the machine's fault: blaming the file would quietly drop good images
    except Exception as error:  # on damaged bytes, decoders raise nearly every type there is
        if isinstance(error, OSError) and error.filename is not None:
            raise UnreadableImage(f"it cannot be opened ({error.strerror})", name) from error
        raise UnreadableImage("it is truncated or damaged", name) from error


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_MEGAPIXELS * 10**6:
        raise UnreadableImage(TOO_LARGE)


def check_single(frames: int) -> None:
    if frames > 1:
        raise UnreadableImage(f"it holds {frames} frames, and a radiograph is one")


def as_float(values: np.ndarray) -> np.ndarray:
    """A copy in the narrowest float type that loses nothing."""
    return values.astype(np.result_type(values.dtype, np.float32), order="C")


def thinned(values: np.ndarray) -> np.ndarray:
    """Evenly spread pixels, at most 256 a side: enough for a statistic, and quick at any size."""
    rows, columns = values.shape
    return values[:: -(-rows // 256), :: -(-columns // 256)]


def not_finite(values: np.ndarray) -> np.ndarray | None:
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return None
    return np.asarray(~finite)


def either(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """The union of two masks. `None` marks no pixel."""
    return second if first is None else first if second is None else first | second


def luma(rgb: np.ndarray) -> np.ndarray:
    """ITU-R 601 brightness, arranged so that a grey pixel keeps its value exactly."""
    red, green, blue = (as_float(rgb[..., channel]) for channel in range(3))
    return np.asarray(green + 0.299 * (red - green) + 0.114 * (blue - green))
