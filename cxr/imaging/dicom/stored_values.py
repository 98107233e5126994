"""The stored values of a DICOM image, whatever its transfer syntax."""

import struct
from typing import BinaryIO

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.utils import pixel_array

from cxr.imaging import jpeg
from cxr.imaging.decoding import Rules, UnreadableImage, check_single, check_size
from cxr.imaging.dicom.header import DicomHeader, header_of
from cxr.imaging.dicom.tags import ends_inside_a_tag, number_of, read_tags, read_with_pixels, text_of

_CODESTREAM_SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
_SYNTAX_OF_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_PHOTOMETRICS = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")
_COLOUR_PHOTOMETRICS = ("RGB", "YBR_ICT", "YBR_RCT", "YBR_FULL", "YBR_FULL_422")
_JPEG_START, _JPEG_2000_START = b"\xff\xd8", b"\xff\x4f\xff\x51"
_ITEM_TAG = b"\xfe\xff\x00\xe0"


def read_single_image(file: BinaryIO) -> tuple[Dataset, DicomHeader]:
    tags, has_pixels = read_tags(file)
    header = header_of(tags, has_pixels)
    if header.not_an_image:
        raise UnreadableImage(header.not_an_image)
    if not has_pixels:
        raise UnreadableImage("it is truncated" if ends_inside_a_tag(tags) else "it has no pixel data")
    for keyword in ("Rows", "Columns", "BitsAllocated"):
        if number_of(tags, keyword) < 1:
            raise UnreadableImage(f"its header does not give {keyword}")
    check_size(int(number_of(tags, "Rows")), int(number_of(tags, "Columns")))
    check_single(int(number_of(tags, "NumberOfFrames")))

    file.seek(0)
    return read_with_pixels(file), header


def stored_values(dataset: Dataset, rules: Rules) -> tuple[np.ndarray, str]:
    """The decompressed samples, and the photometric interpretation that they are in."""
    syntax = _syntax(dataset)
    _complete_description(dataset)
    signed = dataset.PixelRepresentation == 1
    if syntax not in _CODESTREAM_SYNTAXES:
        plugin = "pydicom" if syntax == uid.RLELossless else ""
        samples = pixel_array(dataset, raw=True, correct_unused_bits=False, decoding_plugin=plugin)
        check_single(samples.size // (dataset.Rows * dataset.Columns * dataset.SamplesPerPixel))
        if samples.dtype.kind != "f":
            samples = _used_bits(samples, dataset.BitsStored, signed, int(number_of(dataset, "HighBit")))
        return samples, dataset.PhotometricInterpretation

    samples, photometric, precision = _decompress(dataset)
    # Lossy values may overshoot BitsStored, and masking would wrap white round to black.
    if syntax in _LOSSY_SYNTAXES and signed == (samples.dtype.kind == "i"):
        return samples, photometric
    if rules.codestream_depth and precision != dataset.BitsStored:
        return _at_true_depth(samples, precision, dataset.BitsStored, signed), photometric
    return _used_bits(samples, dataset.BitsStored, signed), photometric


def _syntax(dataset: Dataset) -> uid.UID:
    syntax = uid.UID(text_of(dataset.file_meta, "TransferSyntaxUID"))
    if syntax and syntax not in (*_CODESTREAM_SYNTAXES, *uid.UncompressedTransferSyntaxes, uid.RLELossless):
        name = f" ({syntax.name})" if syntax.type == "Transfer Syntax" else ""
        raise UnreadableImage(f"its transfer syntax{name} is not supported")
    # Some archives decompress the pixels and leave the syntax as it was.
    if not syntax or (syntax.is_compressed and _is_plain_array(dataset)):
        implicit, little_endian = dataset.original_encoding
        syntax = _SYNTAX_OF_ENCODING[bool(implicit), bool(little_endian)]
    dataset.file_meta.add_new("TransferSyntaxUID", "UI", syntax)
    return syntax


def _is_plain_array(dataset: Dataset) -> bool:
    pixels = dataset["PixelData"]
    return not pixels.is_undefined_length and not pixels.value.startswith((_ITEM_TAG, _JPEG_START, _JPEG_2000_START))


def _complete_description(dataset: Dataset) -> None:
    """Give the usual value to each tag that pydicom insists on and that has one."""
    photometric = text_of(dataset, "PhotometricInterpretation").upper()
    if photometric not in (*_PHOTOMETRICS, *_COLOUR_PHOTOMETRICS):
        raise UnreadableImage("its PhotometricInterpretation is missing or not supported")
    dataset.add_new("PhotometricInterpretation", "CS", photometric)
    dataset.add_new("NumberOfFrames", "IS", 1)
    allocated = number_of(dataset, "BitsAllocated")
    stored = number_of(dataset, "BitsStored") or allocated
    for keyword, value in {
        "Rows": number_of(dataset, "Rows"),
        "Columns": number_of(dataset, "Columns"),
        "BitsAllocated": allocated,
        "BitsStored": stored if dataset.file_meta.TransferSyntaxUID in _CODESTREAM_SYNTAXES else min(stored, allocated),
        "PixelRepresentation": number_of(dataset, "PixelRepresentation") == 1,
        "SamplesPerPixel": number_of(dataset, "SamplesPerPixel") or (1 if photometric in _PHOTOMETRICS else 3),
        "PlanarConfiguration": number_of(dataset, "PlanarConfiguration") == 1,
    }.items():
        dataset.add_new(keyword, "US", int(value))


def _decompress(dataset: Dataset) -> tuple[np.ndarray, str, int]:
    """The samples, their photometric interpretation and their bits. The stream itself says what kind it is."""
    frames = list(generate_frames(dataset.PixelData, number_of_frames=1))
    check_single(len(frames))
    stream, photometric = frames[0], dataset.PhotometricInterpretation
    if not stream.startswith(_JPEG_START):
        right, bottom, left, top, depth = struct.unpack_from(">8x4I18xB", stream, stream.index(_JPEG_2000_START))
        _check_shape(dataset, bottom - top, right - left)
        return imagecodecs.jpeg2k_decode(stream), photometric, (depth & 0x7F) + 1

    frame = jpeg.read_frame_header(stream)
    _check_shape(dataset, frame.rows, frame.columns)
    colour_space = None
    if frame.components == 3 and frame.lossy and (photometric != "RGB" or b"JFIF\0" in stream[:32]):
        photometric = "RGB"  # libjpeg converts
    elif frame.components == 3:
        colour_space = "RGB"  # stops libjpeg from converting
    return jpeg.decode(stream, colour_space), photometric, frame.precision


def _check_shape(dataset: Dataset, rows: int, columns: int) -> None:
    if (rows, columns) != (dataset.Rows, dataset.Columns):
        raise UnreadableImage("its compressed pixels are not of the size that its header gives")


def _used_bits(samples: np.ndarray, bits_stored: int, signed: bool, high_bit: int = 0) -> np.ndarray:
    """Drop the unused bits, which may hold junk or an overlay, and extend the sign."""
    width = 8 * samples.itemsize
    bits = min(bits_stored, width)
    top = high_bit + 1 if bits <= high_bit < width else bits
    values = samples.astype(f"{'i' if signed else 'u'}{samples.itemsize}")
    values <<= width - top
    values >>= width - bits
    return values


def _at_true_depth(samples: np.ndarray, precision: int, bits_stored: int, signed: bool) -> np.ndarray:
    """Follow the codestream, as pydicom does, unless only `BitsStored` gives a picture that does not tear.

    That is so when an encoder was handed whole words, with an overlay in the unused bits or the sign not extended.
    """
    by_stream, by_header = _used_bits(samples, precision, signed), _used_bits(samples, bits_stored, signed)
    if np.array_equal(by_stream, by_header) or by_header.min() == by_header.max():
        return by_stream

    def tears(values: np.ndarray) -> int:
        steps = (np.abs(np.diff(values.astype(np.float32), axis=axis)) for axis in (0, 1))
        return sum(int(np.count_nonzero(step > 0.75 * 2 ** min(precision, bits_stored))) for step in steps)

    return by_header if 10 * tears(by_header) < tears(by_stream) else by_stream
