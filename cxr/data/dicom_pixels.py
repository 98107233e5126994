"""Grey levels from a DICOM image, as a viewer would first show it."""

import io
from collections.abc import Iterator
from typing import BinaryIO

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array
from scipy.special import expit

from cxr.data import jpeg
from cxr.data.decoding import GreyLevels, UnreadableImage, as_float, check_single, check_size, luma
from cxr.data.dicom import read_tags, values_of, why_not_an_image

# A window or table that turns more of the picture than this black or white was not made for it.
_MAX_CLIPPED = 0.9
_JPEG_SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes)
_LOSSY_SYNTAXES = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
)
_SYNTAX_OF_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def read_dicom(file: BinaryIO) -> GreyLevels:
    tags, has_pixels = read_tags(file)
    if reason := why_not_an_image(tags):
        raise UnreadableImage(reason)
    if not has_pixels:
        raise UnreadableImage("it has no pixel data")
    check_size(tags.Rows, tags.Columns)
    check_single(int(tags.get("NumberOfFrames") or 1))

    file.seek(0)
    dataset = pydicom.dcmread(file, force=True)
    if "Rows" not in dataset:  # pydicom keeps no tag of a file that ends inside compressed pixels
        raise UnreadableImage("it is truncated")
    stored, photometric = _stored_values(dataset)
    mode = f"{dataset.PhotometricInterpretation}-{dataset.get('BitsStored', dataset.BitsAllocated)}"
    if photometric in ("MONOCHROME1", "MONOCHROME2") and stored.ndim == 2:
        padding = _padding(stored, dataset)
        values = _apply_voi(_apply_modality(stored, dataset), dataset, padding)
        # INVERSE beside MONOCHROME1 states the same inversion twice.
        inverted = photometric == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
        return GreyLevels(-values if inverted else values, mode, padding)
    if photometric == "PALETTE COLOR" and stored.ndim == 2:
        return GreyLevels(luma(apply_color_lut(stored, dataset)), mode)
    if photometric in ("RGB", "YBR_ICT", "YBR_RCT") and stored.ndim == 3:  # JPEG 2000 undoes ICT and RCT
        return GreyLevels(luma(stored), mode)
    if photometric in ("YBR_FULL", "YBR_FULL_422") and stored.ndim == 3:
        return GreyLevels(stored[..., 0], mode)
    raise UnreadableImage("its PhotometricInterpretation is unknown or does not fit its pixels")


def _stored_values(dataset: Dataset) -> tuple[np.ndarray, str]:
    """The decompressed samples, and the photometric interpretation that they are in."""
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little_endian = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = _SYNTAX_OF_ENCODING[bool(implicit), bool(little_endian)]
    syntax, photometric = dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation
    high_bit = None
    if syntax in _JPEG_SYNTAXES:
        stream = _only_frame(dataset)
        frame = jpeg.read_frame_header(stream)
        _check_shape(dataset, frame.rows, frame.columns)
        colour_space = None
        if frame.components == 3 and frame.lossy and (photometric != "RGB" or b"JFIF\0" in stream[:32]):
            photometric = "RGB"  # libjpeg converts
        elif frame.components == 3:
            colour_space = "RGB"  # stops libjpeg from converting
        samples = jpeg.decode(stream, colour_space)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        stream = _only_frame(dataset)
        _check_shape(dataset, *Image.open(io.BytesIO(stream), formats=["JPEG2000"]).size[::-1])
        samples = imagecodecs.jpeg2k_decode(stream)
    elif syntax in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        plugin = "pydicom" if syntax == uid.RLELossless else ""
        samples = pixel_array(dataset, raw=True, correct_unused_bits=False, decoding_plugin=plugin)
        check_single(samples.size // (dataset.Rows * dataset.Columns * dataset.SamplesPerPixel))
        high_bit = dataset.get("HighBit")
    else:
        raise UnreadableImage("its transfer syntax is a video or private one")

    signed = dataset.get("PixelRepresentation") == 1
    # Lossy values may overshoot BitsStored, and masking would wrap white round to black.
    if samples.dtype.kind == "f" or (syntax in _LOSSY_SYNTAXES and signed == (samples.dtype.kind == "i")):
        return samples, photometric
    return _used_bits(samples, dataset.BitsStored, high_bit, signed), photometric


def _only_frame(dataset: Dataset) -> bytes:
    frames = list(generate_frames(dataset.PixelData, number_of_frames=1))
    check_single(len(frames))
    return frames[0]


def _check_shape(dataset: Dataset, rows: int, columns: int) -> None:
    if (rows, columns) != (dataset.Rows, dataset.Columns):
        raise UnreadableImage("its compressed pixels are not of the size that its header gives")


def _used_bits(samples: np.ndarray, bits_stored: int, high_bit: int | None, signed: bool) -> np.ndarray:
    """Drop the unused bits, which may hold junk or an overlay, and extend the sign."""
    width = 8 * samples.itemsize
    bits = min(bits_stored, width)
    top = high_bit + 1 if high_bit is not None and bits <= high_bit < width else bits
    values = samples.astype(f"{'i' if signed else 'u'}{samples.itemsize}")
    values <<= width - top
    values >>= width - bits
    return values


def _padding(stored: np.ndarray, dataset: Dataset) -> np.ndarray | None:
    limits = [*values_of(dataset, "PixelPaddingValue"), *values_of(dataset, "PixelPaddingRangeLimit")]
    if not limits:
        return None
    if stored.dtype.kind == "i":  # some writers give a negative value the unsigned type
        limits = [limit - 2**16 if limit >= 2**15 else limit for limit in limits]
    return np.asarray((stored >= min(limits)) & (stored <= max(limits)))


def _apply_modality(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    values = as_float(stored)
    if dataset.get("ModalityLUTSequence"):
        return _look_up(values, dataset.ModalityLUTSequence[0])
    values *= float(dataset.get("RescaleSlope") or 1)
    values += float(dataset.get("RescaleIntercept") or 0)
    return values


def _apply_voi(values: np.ndarray, dataset: Dataset, padding: np.ndarray | None) -> np.ndarray:
    for shown in _voi_views(values, dataset):
        inside = shown if padding is None else shown[~padding]
        unclipped = np.count_nonzero((inside > 0.001) & (inside < 0.999))
        if unclipped > (1 - _MAX_CLIPPED) * inside.size:
            return shown
    return values


def _voi_views(values: np.ndarray, dataset: Dataset) -> Iterator[np.ndarray]:
    """The picture from 0 to 1 through each table and then each window (DICOM PS3.3, C.11.2.1)."""
    for item in dataset.get("VOILUTSequence") or []:
        if item.get("LUTDescriptor") and item.get("LUTData"):
            table = _table(item)
            if span := np.ptp(table):
                yield (_look_up(values, item) - table.min()) / span
    function = dataset.get("VOILUTFunction")
    centers, widths = values_of(dataset, "WindowCenter"), values_of(dataset, "WindowWidth")
    for center, width in zip(map(float, centers), map(float, widths), strict=False):
        if function not in ("SIGMOID", "LINEAR_EXACT"):
            center, width = center - 0.5, width - 1
        if width > 0:
            position = (values - center) / width
            yield expit(4 * position) if function == "SIGMOID" else (position + 0.5).clip(0, 1)


def _table(item: Dataset) -> np.ndarray:
    if not isinstance(item.LUTData, bytes):
        return np.array(values_of(item, "LUTData"), dtype=np.float32)
    one_byte_each = len(item.LUTData) == (item.LUTDescriptor[0] or 2**16)
    word = ">u2" if item.original_encoding[1] is False else "<u2"
    return np.frombuffer(item.LUTData, "u1" if one_byte_each else word).astype(np.float32)


def _look_up(values: np.ndarray, item: Dataset) -> np.ndarray:
    """pydicom's own lookups keep the index in a type that a long table of 8-bit entries overflows."""
    first_input = item.LUTDescriptor[1]
    return np.asarray(_table(item).take(np.rint(values - first_input).astype(np.intp), mode="clip"))
