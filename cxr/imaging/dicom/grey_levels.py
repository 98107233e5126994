"""Grey levels from a DICOM image, as a viewer would first show it."""

import math
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from pydicom import Dataset
from pydicom.pixels.processing import apply_color_lut
from scipy.special import expit

from cxr.imaging.decoding import GreyLevels, Rules, UnreadableImage, as_float, either, luma, not_finite, thinned
from cxr.imaging.dicom.geometry import frontal_orientation, shuttered
from cxr.imaging.dicom.header import DicomHeader
from cxr.imaging.dicom.projection import is_side_view
from cxr.imaging.dicom.stored_values import read_single_image, stored_values
from cxr.imaging.dicom.tags import first_item, items_of, number_of, numbers_of, text_of, values_of
from cxr.imaging.outliers import clip_outliers

# A window or table that turns more of the picture than this black or white was not made for it.
_MAX_CLIPPED = 0.9
_WORD = 2**16


def read_dicom(file: BinaryIO, rules: Rules) -> tuple[GreyLevels, DicomHeader]:
    dataset, header = read_single_image(file)
    stored, photometric = stored_values(dataset, rules)
    shutter = shuttered(dataset, stored.shape[:2]) if rules.shutters else None
    if photometric in ("MONOCHROME1", "MONOCHROME2") and stored.ndim == 2:
        values, outside = _monochrome(stored, dataset, shutter, rules)
    else:
        values, outside = _brightness(stored, dataset, photometric), shutter
        values = clip_outliers(values, outside) if rules.outliers else values
    levels = GreyLevels(
        values,
        f"{dataset.PhotometricInterpretation}-{dataset.BitsStored}",
        outside,
        shutter=shutter,
        shutter_level=min(max(number_of(dataset, "ShutterPresentationValue") / (_WORD - 1), 0), 1),
        orientation=frontal_orientation(dataset) if rules.orientation and not is_side_view(header.view) else 1,
    )
    return levels, header


def _monochrome(
    stored: np.ndarray, dataset: Dataset, shutter: np.ndarray | None, rules: Rules
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, bone high, and which of them are no part of the picture."""
    # INVERSE beside MONOCHROME1 states the same inversion twice.
    is_inverse = text_of(dataset, "PresentationLUTShape") == "INVERSE"
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1" or is_inverse
    outside = either(_padding(stored, dataset), shutter)
    values = _apply_modality(stored, dataset, rules)
    if rules.outliers:  # before the window, which would bring an outlier near without removing it
        values = clip_outliers(values, either(outside, not_finite(stored)), inverted)
    values = _apply_voi(values, dataset, outside, rules)
    return -values if inverted else values, outside


def _brightness(stored: np.ndarray, dataset: Dataset, photometric: str) -> np.ndarray:
    if photometric == "PALETTE COLOR" and stored.ndim == 2:
        return luma(apply_color_lut(stored, dataset))
    if photometric in ("RGB", "YBR_ICT", "YBR_RCT") and stored.ndim == 3:  # JPEG 2000 undoes ICT and RCT
        return luma(stored)
    if photometric in ("YBR_FULL", "YBR_FULL_422") and stored.ndim == 3:
        return stored[..., 0]
    raise UnreadableImage("its PhotometricInterpretation does not fit its pixels")


def _padding(stored: np.ndarray, dataset: Dataset) -> np.ndarray | None:
    limits = [*numbers_of(dataset, "PixelPaddingValue"), *numbers_of(dataset, "PixelPaddingRangeLimit")]
    whole = [int(limit) for limit in limits if not math.isnan(limit)]
    if not whole:
        return None
    if stored.dtype.kind == "i":  # some writers give a negative value the unsigned type
        whole = [limit - _WORD if limit >= _WORD // 2 else limit for limit in whole]
    return np.asarray((stored >= min(whole)) & (stored <= max(whole)))


def _apply_modality(stored: np.ndarray, dataset: Dataset, rules: Rules) -> np.ndarray:
    values = as_float(stored)
    item = first_item(dataset, "ModalityLUTSequence")
    if (table := _table(item, rules)).size:
        return _look_up(values, table, item, rules)
    slope, intercept = number_of(dataset, "RescaleSlope") or 1, number_of(dataset, "RescaleIntercept")
    if (slope, intercept) != (1, 0):
        values *= slope
        values += intercept
    return values


def _apply_voi(values: np.ndarray, dataset: Dataset, outside: np.ndarray | None, rules: Rules) -> np.ndarray:
    for shown in _voi_views(values, dataset, rules):
        inside = shown if outside is None else shown[~outside]
        unclipped = np.count_nonzero((inside > 0.001) & (inside < 0.999))
        if unclipped > (1 - _MAX_CLIPPED) * inside.size:
            return shown
    return values


def _voi_views(values: np.ndarray, dataset: Dataset, rules: Rules) -> Iterator[np.ndarray]:
    """The picture from 0 to 1 through each table and then each window (DICOM PS3.3, C.11.2.1)."""
    for item in items_of(dataset, "VOILUTSequence"):
        if (table := _table(item, rules)).size and (span := np.ptp(table)):
            yield (_look_up(values, table, item, rules) - table.min()) / span
    function = text_of(dataset, "VOILUTFunction")
    for center, width in zip(numbers_of(dataset, "WindowCenter"), numbers_of(dataset, "WindowWidth"), strict=False):
        if function not in ("SIGMOID", "LINEAR_EXACT"):
            center, width = center - 0.5, width - 1
        if width > 0 and not math.isnan(center):
            position = values - center
            position /= width
            yield expit(4 * position) if function == "SIGMOID" else np.add(position, 0.5, position).clip(0, 1, position)


def _table(item: Dataset, rules: Rules) -> np.ndarray:
    """A lookup table's entries, of which a malformed table has none."""
    descriptor, data = numbers_of(item, "LUTDescriptor"), values_of(item, "LUTData")
    if len(descriptor) < 2 or np.isnan(descriptor).any() or not data:
        return np.empty(0)
    if not isinstance(data[0], bytes):
        return np.array(data, dtype=np.float32)
    entries = int(descriptor[0] % _WORD if rules.table_signs else descriptor[0]) or _WORD
    word = ">u2" if item.original_encoding[1] is False else "<u2"
    if len(data[0]) == entries:
        return np.frombuffer(data[0], "u1").astype(np.float32)
    return np.frombuffer(data[0], word, len(data[0]) // 2).astype(np.float32)


def _look_up(values: np.ndarray, table: np.ndarray, item: Dataset, rules: Rules) -> np.ndarray:
    """pydicom's own lookups keep the index in a type that a long table of 8-bit entries overflows."""
    first_input = int(numbers_of(item, "LUTDescriptor")[1])
    if rules.table_signs:
        # Implicit VR does not say if this number is signed, and writers get it wrong. One reading fits the picture.
        sample = thinned(values)
        readings = (first_input, first_input % _WORD, (first_input + _WORD // 2) % _WORD - _WORD // 2)
        first_input = max(readings, key=lambda first: int(np.sum((sample >= first) & (sample < first + len(table)))))
    return np.asarray(table.take(np.rint(values - first_input).astype(np.intp), mode="clip"))
