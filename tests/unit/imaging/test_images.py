import io
import os
import pickle
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from dicom_files import write_dicom
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo
from scipy import ndimage

from cxr.imaging.decoding import UnreadableImage
from cxr.imaging.reader import PHANTOM_MARK, decode, is_phantom, kind_of, read_image, to_square

_FIELD = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((48, 64)), 3)
GREY = np.rint((_FIELD - _FIELD.min()) / np.ptp(_FIELD) * 255).astype(np.uint8)
EXPECTED = GREY.astype(np.float32) / 255
DEEP = GREY.astype(np.uint16) * 16  # 12 bits in 16
IMAGE = Image.fromarray(GREY)

needs_real_data = pytest.mark.skipif("CXR_REAL_DATA" not in os.environ, reason="needs the real radiographs")


def saved(image, file_format, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, file_format, **options)
    return file.getvalue()


def tiff(samples, **options):
    return bytes(imagecodecs.tiff_encode(samples.copy(), **options))  # it swaps bytes in place


def reversed_palette():
    image = Image.fromarray(255 - GREY)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    return image


def cause_of(source):
    with pytest.raises(UnreadableImage) as refusal:
        read_image(source)
    return refusal.value.cause


OPAQUE = np.full_like(DEEP, 65535)
THUMBNAIL = IMAGE.resize((8, 6))
LOSSLESS = {
    "PNG": saved(GREY, "PNG"),
    "PNG in a narrow range": saved(DEEP // 8 + 1000, "PNG"),
    "PNG 12 in 16 bits": saved(DEEP, "PNG"),
    "PNG 16-bit RGB": imagecodecs.png_encode(np.dstack([DEEP] * 3)),
    "PNG 16-bit RGBA": imagecodecs.png_encode(np.dstack([DEEP] * 3 + [OPAQUE])),
    "PNG 16-bit LA": imagecodecs.png_encode(np.dstack([DEEP, OPAQUE])),
    "PNG LA": saved(IMAGE.convert("LA"), "PNG"),
    "PNG half transparent": saved(np.dstack([GREY] * 3 + [GREY.T.reshape(GREY.shape) | 1]), "PNG"),
    "PNG alpha left unset": saved(np.dstack([GREY] * 3 + [GREY * 0]), "PNG"),
    "PNG palette": saved(reversed_palette(), "PNG"),
    "PNG palette with a transparent entry": saved(reversed_palette(), "PNG", transparency=100),
    "BMP": saved(GREY, "BMP"),
    "BMP palette": saved(reversed_palette(), "BMP"),
    "WebP": saved(GREY, "WEBP", lossless=True),
    "JPEG lossless": imagecodecs.jpeg8_encode(DEEP, lossless=True, bitspersample=12),
    "TIFF LZW": saved(GREY, "TIFF", compression="tiff_lzw"),
    "TIFF palette": saved(reversed_palette(), "TIFF"),
    "TIFF CMYK": saved(IMAGE.convert("CMYK"), "TIFF"),
    "TIFF big-endian": tiff(DEEP, byteorder=">"),
    "TIFF tiled BigTIFF": tiff(DEEP, bigtiff=True, tile=(16, 16), compression="deflate"),
    "TIFF big-endian BigTIFF": tiff(DEEP, bigtiff=True, byteorder=">"),
    "TIFF 8-bit big-endian BigTIFF": tiff(GREY, bigtiff=True, byteorder=">"),
    "PNG with malformed EXIF": saved(GREY, "PNG", exif=b"Exif\0\0not a TIFF header"),
    "PNG with a long note": saved(GREY, "PNG", icc_profile=bytes(2**21)),
    "TIFF signed": tiff(DEEP.astype(np.int16) - 2000),
    "TIFF 32-bit": tiff(DEEP.astype(np.uint32) << 20),
    "TIFF float": saved(EXPECTED, "TIFF"),
    "TIFF double big-endian": tiff(GREY - 99.0, byteorder=">", compression="lzw"),
    "TIFF WhiteIsZero": tiff(255 - GREY, photometric="miniswhite"),
    "TIFF WhiteIsZero 16-bit": tiff(4095 - DEEP, photometric="miniswhite"),
    "TIFF WhiteIsZero big-endian": tiff(4095 - DEEP, photometric="miniswhite", byteorder=">"),
    "TIFF 16-bit RGB": tiff(np.dstack([DEEP] * 3), photometric="rgb"),
    "TIFF 16-bit RGB planes": tiff(np.stack([DEEP] * 3), photometric="rgb", planarconfig="separate"),
    "TIFF then thumbnail": saved(GREY, "TIFF", save_all=True, append_images=[THUMBNAIL]),
    "TIFF after thumbnail": saved(THUMBNAIL, "TIFF", save_all=True, append_images=[Image.fromarray(DEEP)]),
}
LOSSY = {
    "JPEG": saved(GREY, "JPEG", quality=95),
    "JPEG progressive RGB": saved(IMAGE.convert("RGB"), "JPEG", quality=95, progressive=True),
    "JPEG CMYK": saved(IMAGE.convert("CMYK"), "JPEG", quality=95),
    "JPEG 12-bit": imagecodecs.jpeg8_encode(DEEP, level=95, bitspersample=12),
    "JPEG with a trailer": saved(GREY, "JPEG", quality=95) + b"notes from the camera",
    "JPEG with a preview": saved(GREY, "MPO", quality=95, save_all=True, append_images=[THUMBNAIL]),
    "WebP lossy": saved(GREY, "WEBP", quality=98),
}
ENCODINGS = LOSSLESS | LOSSY


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_picture(name):
    pixels = read_image(bytes(ENCODINGS[name]))
    assert (pixels.dtype, pixels.shape, pixels.min(), pixels.max()) == (np.float32, GREY.shape, 0, 1)
    assert np.abs(pixels - EXPECTED).mean() <= (0 if name in LOSSLESS else 0.01)


@pytest.mark.parametrize("name", [name for name in ENCODINGS if "thumbnail" not in name and "preview" not in name])
def test_a_truncated_file_is_refused(name):
    content = bytes(ENCODINGS[name])
    assert "truncated" in cause_of(content[: len(content) * 3 // 4])


@pytest.mark.parametrize("name", ["JPEG", "JPEG CMYK", "JPEG 12-bit", "JPEG lossless"])
def test_a_jpeg_that_was_cut_and_closed_again_is_refused(name):
    content = bytes(ENCODINGS[name])
    assert "truncated" in cause_of(content[: len(content) * 3 // 4] + b"\xff\xd9")


def test_a_whole_jpeg_may_end_in_mid_grey():
    padded = np.vstack([GREY, np.full((16, 64), 128, np.uint8)])
    assert np.abs(read_image(saved(padded, "JPEG", quality=95)) - padded / 255).mean() < 0.01


def drawn_png(samples, bits, interlaced, rows_missing=0):
    """Written by hand, as no library leaves rows out or interlaces."""
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = [
        b"\0" + (np.packbits(row) if bits == 1 else row.astype(f">u{bits // 8}")).tobytes()
        for top, left, down, across in (passes if interlaced else [(0, 0, 1, 1)])
        for row in samples[top::down, left::across]
    ]
    colour_type = 2 if samples.ndim == 3 else 0
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], bits, colour_type, 0, 0, interlaced),
        b"IDAT" + zlib.compress(b"".join(rows[: len(rows) - rows_missing])),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("height", [47, 48])
@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("samples", "bits"),
    [(GREY > 128, 1), (GREY, 8), (DEEP, 16), (np.dstack([GREY] * 3), 8), (np.dstack([DEEP] * 3), 16)],
)
def test_a_png_that_lacks_rows_is_refused(samples, bits, interlaced, height, version):
    assert decode(drawn_png(samples[:height], bits, interlaced), version).pixels.shape == (height, 64)
    for rows_missing in (1, 24, 40):
        with pytest.raises(UnreadableImage, match="truncated"):
            decode(drawn_png(samples[:height], bits, interlaced, rows_missing), version)


def test_a_whole_png_may_end_in_any_level():
    for level in range(256):
        padded = np.vstack([GREY, np.full((2, 64), level, np.uint8)])
        assert np.array_equal(read_image(saved(padded, "PNG"))[:48], EXPECTED)


def test_an_unsupported_encoding_is_not_called_damaged():
    plain_tiff, bmp = saved(GREY, "TIFF"), LOSSLESS["BMP"]
    compression = struct.pack("<HHI", 259, 3, 1)
    for content in (
        LOSSY["JPEG"].replace(b"\xff\xc0", b"\xff\xc5", 1),
        plain_tiff.replace(compression + b"\1\0", compression + struct.pack("<H", 34712)),
        bmp[:30] + struct.pack("<I", 5) + bmp[34:],
    ):
        assert "not supported" in cause_of(content)


def test_a_png_with_a_wrong_checksum_is_refused():
    content = bytearray(LOSSLESS["PNG"])
    content[-13] ^= 1
    assert "damaged" in cause_of(bytes(content))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("file_format", "samples"),
    [("JPEG", GREY), ("PNG", GREY), ("WEBP", GREY), ("TIFF", GREY), ("TIFF", DEEP)],
)
def test_exif_orientation_is_applied_once(orientation, file_format, samples):
    shown = IMAGE.copy()
    shown.getexif()[0x0112] = orientation
    pixels = read_image(
        saved(samples, file_format, exif=shown.getexif(), quality=98 if file_format != "TIFF" else None)
    )
    assert np.abs(pixels - np.asarray(ImageOps.exif_transpose(shown)) / 255).mean() < 0.01


def test_transparent_and_undefined_pixels_are_black_and_do_not_set_the_range():
    expected = np.pad(EXPECTED, 2)
    hidden_white = np.dstack([np.pad(GREY // 2, 2, constant_values=255), np.pad(GREY | 255, 2)])
    assert np.abs(read_image(saved(hidden_white, "PNG")) - expected).max() < 0.005
    assert np.array_equal(read_image(saved(np.pad(EXPECTED, 2, constant_values=np.nan), "TIFF")), expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>403 Forbidden</html>", "not a PNG"),
        (saved(GREY, "GIF"), "not a PNG"),
        (saved(GREY * 0, "PNG"), "blank"),
        (saved(GREY | 255, "JPEG"), "blank"),
        (saved(EXPECTED * np.nan, "TIFF"), "blank"),
        *[
            (saved(GREY, name, save_all=True, append_images=[ImageOps.invert(IMAGE)]), "2 frames")
            for name in ("TIFF", "PNG", "WEBP")
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_file_and_cause(tmp_path, content, cause):
    (tmp_path / "scan-17.png").write_bytes(content)
    with pytest.raises(UnreadableImage, match=rf"scan-17\.png.*{cause}") as refusal:
        read_image(tmp_path / "scan-17.png")
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (str(copy), copy.cause) == (str(refusal.value), refusal.value.cause)
    assert "scan-17" not in copy.cause


def test_a_missing_file_is_refused(tmp_path):
    assert "No such file" in cause_of(tmp_path / "absent.png")


def claiming_side(file_format, side):
    """A small file whose header claims a large picture, so that decoding it could only fail."""
    content = bytearray(saved(GREY, file_format))
    if file_format == "PNG":
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    elif file_format == "JPEG":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, side, side)
    elif file_format == "BMP":
        content[18:26] = struct.pack("<II", side, side)
    else:
        content[18:22] = content[30:34] = struct.pack("<I", side)
    return bytes(content)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [12_300, 60_000])
@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "BMP", "TIFF"])
def test_too_large_a_picture_is_refused_by_its_header(file_format, side):
    assert "150 megapixels" in cause_of(claiming_side(file_format, side))


@pytest.mark.filterwarnings("error")
def test_pillows_own_lower_limit_raises_no_warning(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", GREY.size - 1)
    assert np.array_equal(read_image(LOSSLESS["PNG"]), EXPECTED)


def test_decode_says_how_the_file_was_stored(tmp_path):
    notes = PngInfo()
    notes.add_text("Comment", PHANTOM_MARK)
    paths = tmp_path / "marked", tmp_path / "plain"
    paths[0].write_bytes(saved(DEEP, "PNG", pnginfo=notes))
    paths[1].write_bytes(LOSSY["JPEG CMYK"])
    assert [(decode(path).format, decode(path).mode, is_phantom(path)) for path in paths] == [
        ("PNG", "I;16", True),
        ("JPEG", "CMYK", False),
    ]


def test_kind_is_known_by_content(tmp_path):
    dicom = write_dicom(tmp_path / "a.dcm", GREY).read_bytes()
    contents = {
        "picture": [ENCODINGS[name] for name in ("PNG", "JPEG", "BMP", "WebP", "TIFF LZW", "TIFF big-endian")],
        "dicom": [dicom, dicom[132:], b"II*\0" + dicom[4:]],
        None: [b"", b"BMI,age,sex\n22.5,40,F\n", b"\0\0\0\1Bud1", b"RIFF\0\0\0\0WAVE", b"PK\3\4"],
    }
    for kind, examples in contents.items():
        for content in examples:
            (tmp_path / "file.png").write_bytes(content)
            assert kind_of(tmp_path / "file.png") == kind


def test_to_square_squashes_rounds_and_does_not_alias():
    assert np.array_equal(to_square(EXPECTED[:, :48], 48), GREY[:, :48])
    stripes = np.tile(np.float32([0, 0.8]), (100, 350))
    square = to_square(stripes, 32)
    assert (square.dtype, square.shape) == (np.uint8, (32, 32))
    assert np.abs(square.astype(int) - 102).max() <= 1


def test_ordinary_pictures_need_no_dicom_library(tmp_path):
    (tmp_path / "a.jpg").write_bytes(LOSSY["JPEG"])
    script = (
        "import sys; sys.modules.update(pydicom=None, imagecodecs=None, torch=None);"
        "from cxr.imaging.reader import read_image; print(read_image(sys.argv[1]).shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.jpg"], text=True) == "(48, 64)\n"


@needs_real_data
def test_a_real_radiograph_in_many_encodings():
    folder = Path(os.environ["CXR_REAL_DATA"]) / "encodings"
    reference = np.asarray(Image.open(folder / "reference.png")) / 255
    errors = [np.abs(read_image(path) - reference).mean() for path in (folder / "same").iterdir()]
    assert len(errors) == 16
    assert max(errors) < 0.01
    assert len([cause_of(path) for path in (folder / "bad").iterdir()]) == 7
