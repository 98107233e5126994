"""Grey levels from PNG, JPEG, TIFF, BMP and WebP files."""

import io
import struct
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import COMPRESSION_INFO, ImageFileDirectory_v2

from cxr.imaging import jpeg
from cxr.imaging.decoding import TOO_LARGE, GreyLevels, UnreadableImage, as_float, check_single, check_size, luma

_PNG_SIGNATURE_BYTES, _PNG_BIT_DEPTH_AT = 8, 24
_PNG_NOTES = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_UNLIKELY_LEVEL = 0x5A
_TIFF_THUMBNAIL_OR_MASK = 0b101
_TIFF_WHITE_IS_ZERO, _TIFF_BLACK_IS_ZERO, _TIFF_RGB = 0, 1, 2


def read_picture(file: BinaryIO, file_format: str) -> GreyLevels:
    try:
        if file_format == "TIFF":
            return _read_tiff(file)
        if file_format == "PNG":
            return _read_png(file.read())
        if file_format == "JPEG":
            return _read_jpeg(file.read())
        return from_pillow(_open(file, file_format))
    except Image.DecompressionBombError:
        raise UnreadableImage(TOO_LARGE) from None
    except OSError as error:
        if str(error).startswith("Unsupported BMP"):
            raise UnreadableImage("its kind of BMP is not supported") from None
        raise


def _open(file: BinaryIO, file_format: str) -> Image.Image:
    image = Image.open(file, formats=[file_format])
    check_size(image.height, image.width)
    if file_format in ("PNG", "WEBP"):  # a JPEG's further frames are previews
        check_single(getattr(image, "n_frames", 1))
    return image


def _read_png(data: bytes) -> GreyLevels:
    try:
        return _decode_png(data)
    except (ValueError, UnidentifiedImageError):  # Pillow refuses a picture for a long or malformed note
        return _decode_png(_without_notes(data))


def _decode_png(data: bytes) -> GreyLevels:
    _open(io.BytesIO(data), "PNG").verify()  # decoding alone skips the pixels' checksums
    image = _open(io.BytesIO(data), "PNG")
    if data[_PNG_BIT_DEPTH_AT] < 16 or image.mode == "I;16":
        _load_whole_png(image, data)
        return from_pillow(image)

    import imagecodecs  # Pillow keeps only the high byte of 16-bit colour

    samples = imagecodecs.png_decode(data)
    return from_samples(samples, f"{image.mode};16", image.has_transparency_data, _exif_orientation(image))


def _load_whole_png(image: Image.Image, data: bytes) -> None:
    """Pillow stops in silence when the pixels run out, so mark the rows that it fills last and see if the mark stays.

    Of an interlaced picture that is one of the last two. Inflating the data again to count it would take far longer.
    """
    last_rows = (0, max(image.height - 2, 0), image.width, image.height)
    canvas = Image.new(image.mode, image.size, None)
    canvas.paste(_UNLIKELY_LEVEL, last_rows)
    mark = np.asarray(canvas.crop(last_rows))
    image.im = canvas.im
    image.load()
    loaded = np.asarray(image.crop(last_rows))
    # A whole picture may end in that level too, but then it does so without the mark.
    if any(map(np.array_equal, loaded, mark)):
        unmarked = _open(io.BytesIO(data), "PNG")
        if not np.array_equal(loaded, np.asarray(unmarked.crop(last_rows))):
            raise UnreadableImage("it is truncated")


def _without_notes(data: bytes) -> bytes:
    kept, position = [data[:_PNG_SIGNATURE_BYTES]], _PNG_SIGNATURE_BYTES
    while position + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        end = position + length + 12
        if kind not in _PNG_NOTES:
            kept.append(data[position:end])
        position = end
    return b"".join(kept)


def _read_jpeg(data: bytes) -> GreyLevels:
    frame = jpeg.read_frame_header(data)
    check_size(frame.rows, frame.columns)
    if frame.precision != 8 or not frame.lossy:
        return from_samples(jpeg.decode(data), f"{'L' if frame.components == 1 else 'RGB'};{frame.precision}")
    image = _open(io.BytesIO(data), "JPEG")
    jpeg.check_complete(data, np.asarray(image), 8, lambda other: np.asarray(_open(io.BytesIO(other), "JPEG")))
    return from_pillow(image)


def _read_tiff(file: BinaryIO) -> GreyLevels:
    pages = _tiff_pages(file)
    full_size = [
        index for index, tags in enumerate(pages) if not tags.get(Tag.NewSubfileType, 0) & _TIFF_THUMBNAIL_OR_MASK
    ]
    areas = {index: pages[index][Tag.ImageLength] * pages[index][Tag.ImageWidth] for index in full_size or [0]}
    index = max(areas, key=areas.__getitem__)
    # Not every writer flags its thumbnails.
    check_single(sum(area * 16 > areas[index] for area in areas.values()))
    tags = pages[index]
    check_size(tags[Tag.ImageLength], tags[Tag.ImageWidth])
    bits = tags.get(Tag.BitsPerSample, (1,))[0]
    photometric = tags.get(Tag.PhotometricInterpretation, _TIFF_BLACK_IS_ZERO)
    compression = tags.get(Tag.Compression, 1)
    file.seek(0)
    if bits < 16 or photometric > _TIFF_RGB:
        try:
            image = Image.open(file, formats=["TIFF"])
            image.seek(index)
        except (UnidentifiedImageError, SyntaxError):  # a layout that Pillow lacks
            if photometric > _TIFF_RGB or bits % 8:
                raise UnreadableImage("its kind of TIFF is not supported") from None
            file.seek(0)
        else:
            return from_pillow(image)

    import imagecodecs  # from 16 bits up, Pillow drops low bytes, ignores WhiteIsZero and lacks layouts

    try:
        samples = imagecodecs.tiff_decode(file.read(), index=index)
    except imagecodecs.TiffError:
        if compression not in COMPRESSION_INFO:
            raise UnreadableImage("its TIFF compression is not supported") from None
        raise
    if samples.ndim == 3 and tags.get(Tag.PlanarConfiguration) == 2:
        samples = np.moveaxis(samples, 0, -1)
    mode = f"{'RGB' if photometric == _TIFF_RGB else 'F' if samples.dtype.kind == 'f' else 'I'};{bits}"
    if photometric == _TIFF_WHITE_IS_ZERO:
        samples = -as_float(samples)
    has_alpha = tags.get(Tag.ExtraSamples, (0,))[-1] != 0
    return from_samples(samples, mode, has_alpha, tags.get(Tag.Orientation))


def _tiff_pages(file: BinaryIO) -> list[dict[int, Any]]:
    start = file.read(16)
    # Pillow knows BigTIFF by its little-endian signature only.
    directory = ImageFileDirectory_v2(b"II+\0" + start[4:] if b"+" in start[2:4] else start[:8], prefix=start[:2])
    pages: dict[int, dict[int, Any]] = {}
    while (offset := directory.next) and offset not in pages:
        file.seek(offset)
        directory.load(file)
        pages[offset] = dict(directory)
    return list(pages.values())


def from_pillow(image: Image.Image) -> GreyLevels:
    image.load()  # first, as loading finds a PNG's late chunks and itself turns a TIFF upright
    has_alpha = image.mode in ("LA", "La", "PA", "RGBA")
    if image.mode == "LAB":
        grey = image.getchannel("L")
    elif image.mode in ("L", "I", "F") or image.mode.startswith("I;16"):
        grey = image
    else:
        grey = image.convert("LA" if has_alpha else "L")
    return from_samples(np.asarray(grey), image.mode, has_alpha, _exif_orientation(image))


def _exif_orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(Tag.Orientation)
    except (SyntaxError, ValueError, struct.error):  # malformed EXIF says nothing against the pixels
        return None


def from_samples(samples: np.ndarray, mode: str, has_alpha: bool = False, orientation: object = 1) -> GreyLevels:
    if samples.ndim == 2:
        return GreyLevels(samples, mode, orientation=orientation)
    values = luma(samples) if samples.shape[2] >= 3 else samples[..., 0]
    # An alpha channel that is zero throughout was left unset by its writer.
    transparent = samples[..., -1] == 0 if has_alpha and samples[..., -1].any() else None
    return GreyLevels(values, mode, transparent, orientation=orientation)
