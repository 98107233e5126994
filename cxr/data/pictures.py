"""Grey levels from PNG, JPEG, TIFF, BMP and WebP files."""

import io
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from cxr.data import jpeg
from cxr.data.decoding import TOO_LARGE, GreyLevels, UnreadableImage, as_float, check_single, check_size, luma

_PNG_BIT_DEPTH_AT = 24
_TIFF_THUMBNAIL_OR_MASK = 0b101
_TIFF_WHITE_IS_ZERO, _TIFF_BLACK_IS_ZERO, _TIFF_RGB = 0, 1, 2


def read_picture(file: BinaryIO, file_format: str) -> GreyLevels:
    try:
        if file_format == "TIFF":
            return _read_tiff(file)
        if file_format == "PNG":
            return _read_png(file)
        if file_format == "JPEG":
            return _read_jpeg(file.read())
        return _from_pillow(_open(file, file_format))
    except Image.DecompressionBombError:
        raise UnreadableImage(TOO_LARGE) from None


def _open(file: BinaryIO, file_format: str) -> Image.Image:
    image = Image.open(file, formats=[file_format])
    check_size(image.height, image.width)
    if file_format in ("PNG", "WEBP"):  # a JPEG's further frames are previews
        check_single(getattr(image, "n_frames", 1))
    return image


def _read_png(file: BinaryIO) -> GreyLevels:
    _open(file, "PNG").verify()  # decoding alone skips the pixels' checksums
    file.seek(_PNG_BIT_DEPTH_AT)
    bit_depth = file.read(1)[0]
    image = _open(file, "PNG")
    if bit_depth < 16 or image.mode == "I;16":
        return _from_pillow(image)

    import imagecodecs  # Pillow keeps only the high byte of 16-bit colour

    orientation = image.getexif().get(Tag.Orientation)
    file.seek(0)
    samples = _upright(imagecodecs.png_decode(file.read()), orientation)
    return _from_samples(samples, f"{image.mode};16", image.has_transparency_data)


def _read_jpeg(data: bytes) -> GreyLevels:
    frame = jpeg.read_frame_header(data)
    check_size(frame.rows, frame.columns)
    if frame.precision != 8 or not frame.lossy:
        return _from_samples(jpeg.decode(data), f"{'L' if frame.components == 1 else 'RGB'};{frame.precision}")
    image = _open(io.BytesIO(data), "JPEG")
    jpeg.check_complete(data, np.asarray(image), 8, lambda other: np.asarray(_open(io.BytesIO(other), "JPEG")))
    return _from_pillow(image)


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
    file.seek(0)
    if bits < 16 or photometric > _TIFF_RGB:
        image = Image.open(file, formats=["TIFF"])
        image.seek(index)
        return _from_pillow(image)

    import imagecodecs  # from 16 bits up, Pillow drops low bytes, ignores WhiteIsZero and lacks layouts

    samples = imagecodecs.tiff_decode(file.read(), index=index)
    if samples.ndim == 3 and tags.get(Tag.PlanarConfiguration) == 2:
        samples = np.moveaxis(samples, 0, -1)
    mode = f"{'RGB' if photometric == _TIFF_RGB else 'F' if samples.dtype.kind == 'f' else 'I'};{bits}"
    if photometric == _TIFF_WHITE_IS_ZERO:
        samples = -as_float(samples)
    has_alpha = tags.get(Tag.ExtraSamples, (0,))[-1] != 0
    return _from_samples(_upright(samples, tags.get(Tag.Orientation)), mode, has_alpha)


def _tiff_pages(file: BinaryIO) -> list[dict[int, Any]]:
    start = file.read(16)
    directory = ImageFileDirectory_v2(start if start[2] == ord("+") else start[:8])
    pages: dict[int, dict[int, Any]] = {}
    while (offset := directory.next) and offset not in pages:
        file.seek(offset)
        directory.load(file)
        pages[offset] = dict(directory)
    return list(pages.values())


def _from_pillow(image: Image.Image) -> GreyLevels:
    image.load()  # first, as loading finds a PNG's late chunks and itself turns a TIFF upright
    orientation = image.getexif().get(Tag.Orientation)
    has_alpha = image.mode in ("LA", "La", "PA", "RGBA")
    if image.mode == "LAB":
        grey = image.getchannel("L")
    elif image.mode in ("L", "I;16"):
        grey = image
    else:
        grey = image.convert("LA" if has_alpha else "L")
    return _from_samples(_upright(np.asarray(grey), orientation), image.mode, has_alpha)


def _from_samples(samples: np.ndarray, mode: str, has_alpha: bool = False) -> GreyLevels:
    if samples.ndim == 2:
        return GreyLevels(samples, mode)
    values = luma(samples) if samples.shape[2] >= 3 else samples[..., 0]
    # An alpha channel that is zero throughout was left unset by its writer.
    transparent = samples[..., -1] == 0 if has_alpha and samples[..., -1].any() else None
    return GreyLevels(values, mode, transparent)


def _upright(samples: np.ndarray, orientation: object) -> np.ndarray:
    """Undo one of the eight EXIF orientations."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    return samples
