"""JPEG and JPEG-LS streams of any precision, and the check that libjpeg does not make: are they whole?"""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cxr.imaging.decoding import UnreadableImage

_MARKER = re.compile(rb"\xff([^\0\xff])")
_START_OF_SCAN = b"\xff\xda"
_END_OF_IMAGE = b"\xff\xd9"
_LOSSY_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_LOSSLESS_FRAME = 0xC3
_JPEG_LS_FRAME = 0xF7
_UNSUPPORTED_FRAMES = (0xC5, 0xC6, 0xC7, 0xCB, 0xCD, 0xCE, 0xCF, 0xDE)


@dataclass(frozen=True)
class FrameHeader:
    marker: int
    precision: int
    rows: int
    columns: int
    components: int

    @property
    def lossy(self) -> bool:
        return self.marker in _LOSSY_FRAMES


def read_frame_header(data: bytes) -> FrameHeader:
    position = 2
    while found := _MARKER.search(data, position):
        marker, position = found[1][0], found.end()
        if marker in (*_LOSSY_FRAMES, _LOSSLESS_FRAME, _JPEG_LS_FRAME):
            frame = FrameHeader(marker, *struct.unpack_from(">BHHB", data, position + 2))
            if frame.rows == 0:
                raise UnreadableImage("its JPEG stream gives its height after its pixels, which is not supported")
            if frame.lossy and frame.precision not in (8, 12):
                raise UnreadableImage(f"its encoding, lossy JPEG of {frame.precision} bits, is not supported")
            return frame
        if marker in _UNSUPPORTED_FRAMES:
            raise UnreadableImage("its encoding, hierarchical or arithmetic lossless JPEG, is not supported")
        position += int.from_bytes(data[position : position + 2])
    raise UnreadableImage("it is truncated or damaged")


def decode(data: bytes, colour_space: str | None = None) -> np.ndarray:
    """The samples as stored in `colour_space`; without one, libjpeg guesses it and gives RGB."""
    import imagecodecs  # ordinary 8-bit files are read without it

    if data.rfind(_END_OF_IMAGE) <= data.rfind(_START_OF_SCAN):
        raise UnreadableImage("it is truncated")
    frame = read_frame_header(data)
    if frame.marker == _JPEG_LS_FRAME:
        return imagecodecs.jpegls_decode(data)

    run_libjpeg = partial(imagecodecs.jpeg8_decode, colorspace=colour_space, outcolorspace=colour_space)
    samples = run_libjpeg(data)
    check_complete(data, samples, frame.precision, run_libjpeg)
    return samples


def check_complete(data: bytes, samples: np.ndarray, precision: int, run: Callable[[bytes], np.ndarray]) -> None:
    """Refuse a stream that was cut and then closed, whose rest libjpeg fills with mid-grey.

    A whole picture may end in mid-grey too, but then extra bytes before the end marker change nothing.
    """
    middle = 2 ** (precision - 1)
    if np.isin(samples[-1, -1], (middle - 1, middle)).all():  # CMYK is stored inverted
        body, end, rest = data.rpartition(_END_OF_IMAGE)
        if not np.array_equal(samples, run(body + b"\x5a" * 256 + end + rest)):
            raise UnreadableImage("it is truncated")
