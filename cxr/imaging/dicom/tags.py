"""DICOM tags as real devices write them: one that cannot be parsed counts as absent."""

import logging
import math
import re
from typing import Any, BinaryIO

from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence

from cxr.imaging.decoding import UnreadableImage

# pydicom logs the value of each malformed tag, birth dates included.
logging.getLogger("pydicom").propagate = False

_PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
_UNDEFINED_LENGTH = 0xFFFFFFFF


def read_tags(file: BinaryIO) -> tuple[Dataset, bool]:
    """The tags before the pixels, and whether any pixels follow."""
    has_pixels = False

    def at_pixels(tag: int, _type: str | None, length: int) -> bool:
        nonlocal has_pixels
        has_pixels = tag in _PIXEL_TAGS and length > 0
        return tag in _PIXEL_TAGS

    tags = read_partial(file, stop_when=at_pixels, force=True)
    is_empty = max(tags.keys(), default=0) == 0  # zeros parse as tag 0
    if is_empty or (not has_pixels and not sop_class_of(tags) and ends_inside_a_tag(tags)):
        raise UnreadableImage("its DICOM header is truncated or damaged")
    return tags, has_pixels


def read_with_pixels(file: BinaryIO) -> Dataset:
    """The tags and the pixels. What follows them is padding or junk, and is not parsed."""
    previous = 0

    def past_pixels(tag: int, _type: str | None, _length: int) -> bool:
        nonlocal previous
        is_past, previous = previous in _PIXEL_TAGS, tag
        return is_past

    dataset = read_partial(file, stop_when=past_pixels, force=True)
    if len(dataset) == 0:  # pydicom keeps no tag of a file that ends inside compressed pixels
        raise UnreadableImage("it is truncated")
    return dataset


def ends_inside_a_tag(tags: Dataset) -> bool:
    return any(
        isinstance(element, RawDataElement) and len(element.value or b"") < element.length < _UNDEFINED_LENGTH
        for element in tags.values()
    )


def values_of(tags: Dataset, key: str | int) -> list[Any]:
    """A tag's values or a sequence's items, be they none, one or several."""
    try:
        value = tags[key].value
    except MemoryError:
        raise
    except Exception:  # pydicom parses a value when it is first asked for, and raises many types
        return []
    values = value if isinstance(value, MultiValue | Sequence | list) else [value]
    return [item for item in values if item not in (None, "", b"")]


def items_of(tags: Dataset, keyword: str) -> list[Dataset]:
    return [item for item in values_of(tags, keyword) if isinstance(item, Dataset)]


def first_item(tags: Dataset, keyword: str) -> Dataset:
    return next(iter(items_of(tags, keyword)), Dataset())


def text_of(tags: Dataset, keyword: str) -> str:
    return "\\".join(map(str, values_of(tags, keyword))).strip(" \0")


def words_of(tags: Dataset, *keywords: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", " ".join(text_of(tags, keyword) for keyword in keywords).upper()))


def numbers_of(tags: Dataset, keyword: str) -> list[float]:
    """A decimal comma is read as a point. What is no finite number is NaN, so that the others keep their places."""
    return [_number(value) for value in values_of(tags, keyword)]


def number_of(tags: Dataset, keyword: str, default: float = 0) -> float:
    number = next(iter(numbers_of(tags, keyword)), math.nan)
    return default if math.isnan(number) else number


def sop_class_of(tags: Dataset) -> uid.UID:
    return uid.UID(text_of(tags, "SOPClassUID") or text_of(tags.file_meta, "MediaStorageSOPClassUID"))


def _number(value: Any) -> float:
    try:
        number = float(value.replace(",", ".").strip("\0") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        return math.nan
    return number if math.isfinite(number) else math.nan
