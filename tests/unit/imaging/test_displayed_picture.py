"""Outliers, shutters and orientation: what version 2 of the reader does, and version 1 must not."""

import io
import os
from pathlib import Path

import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom
from PIL import Image
from scipy import ndimage

from cxr.errors import CxrError
from cxr.imaging.dicom.header import read_header
from cxr.imaging.phantoms import draw_phantom
from cxr.imaging.reader import decode, kind_of, read_image

GREY = draw_phantom(0, 0, diseased=True)[:, 8:]
DEEP = GREY.astype(np.uint16) * 16 + 20000
EXPECTED = (GREY - GREY.min()) / np.ptp(GREY)
ROW, COLUMN = np.indices(GREY.shape) + 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image"


def saved(pixels, file_format):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format)
    return file.getvalue()


WRITERS = {
    "PNG": lambda path, pixels: saved(pixels, "PNG"),
    "float TIFF": lambda path, pixels: saved(pixels.astype(np.float32) - 30000, "TIFF"),
    "DICOM": write_dicom,
    "MONOCHROME1": lambda path, pixels: write_dicom(path, ~pixels, PhotometricInterpretation="MONOCHROME1"),
    "window": lambda path, pixels: write_dicom(path, pixels, WindowCenter=22000, WindowWidth=6000),
    "RGB DICOM": lambda path, pixels: write_dicom(path, np.dstack([pixels] * 3)),
}
FAULTS = {
    "hot pixel": [(np.s_[80, 40], 65535)],
    "dead pixel": [(np.s_[80, 40], 0)],
    "dead lines": [(np.s_[80], 0), (np.s_[:, 40], 0)],
    "label": [(np.s_[140:, :40], 65535)],
    "band": [(np.s_[140:], 65535)],
    "marker, hot and dead pixels": [(np.s_[:6, :6], 30000), (np.s_[80, 40], 65535), (np.s_[90, 40], 0)],
    "scattered values": [(np.s_[80, :20], np.linspace(26000, 65535, 20))],
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("writer", WRITERS)
def test_outliers_leave_the_rest_of_the_picture_as_it_was(path, writer, fault):
    pixels = DEEP.copy()
    for where, value in FAULTS[fault]:
        pixels[where] = value
    source, sound = WRITERS[writer](path, pixels), pixels == DEEP
    shown = read_image(source)
    np.testing.assert_allclose(shown[sound], EXPECTED[sound], atol=0.005)
    assert np.array_equal(shown[~sound], pixels[~sound] > DEEP[~sound])
    assert np.abs(decode(source, 1).pixels - EXPECTED)[sound].max() > 0.1


def test_a_label_with_soft_edges_leaves_most_of_the_contrast():
    label = ndimage.gaussian_filter(np.pad(np.ones((4, 14)), ((145, 11), (10, 128))), 1.5)
    shown = read_image(saved((DEEP + 40000 * label).astype(np.uint16), "PNG"))
    assert np.ptp(shown[:130]) > 0.7


def test_undefined_pixels_stay_black_beside_an_outlier():
    pixels = DEEP.astype(np.float32)
    pixels[80, 40:43] = 1e30, np.inf, np.nan
    assert read_image(saved(pixels, "TIFF"))[80, 40:43].tolist() == [1, 0, 0]


def test_a_small_picture_on_a_flat_background_is_no_outlier():
    noise = np.random.default_rng(0).integers(3, size=(760, 752), dtype=np.uint8)
    content = saved(np.maximum(np.pad(GREY, 300), noise), "PNG")
    assert np.array_equal(read_image(content), decode(content, 1).pixels)


def test_the_versions_agree_on_phantoms():
    for anatomy in range(10):
        content = saved(draw_phantom(anatomy, 0, anatomy % 2 == 0).repeat(2, axis=0).repeat(3, axis=1), "PNG")
        assert np.array_equal(read_image(content), decode(content, 1).pixels)


@pytest.mark.skipif("CXR_REAL_DATA" not in os.environ, reason="needs the real radiographs")
def test_the_versions_agree_on_real_radiographs_with_bright_markers():
    files = [file for file in (Path(os.environ["CXR_REAL_DATA"]) / "cohen-covid/images").iterdir() if kind_of(file)]
    assert files
    assert [file.name for file in files if not np.array_equal(read_image(file), decode(file, 1).pixels)] == []


def test_an_unknown_version_is_not_the_files_fault():
    with pytest.raises(CxrError, match="Upgrade"):
        decode(saved(GREY, "PNG"), 99)


def rectangle(top, bottom, left, right):
    return {
        "ShutterShape": "RECTANGULAR",
        "ShutterUpperHorizontalEdge": top,
        "ShutterLowerHorizontalEdge": bottom,
        "ShutterLeftVerticalEdge": left,
        "ShutterRightVerticalEdge": right,
    }


RECTANGLE, IN_RECTANGLE = rectangle(11, 150, 21, 120), (abs(ROW - 80.5) < 70) & (abs(COLUMN - 70.5) < 50)
CIRCLE = {"ShutterShape": "CIRCULAR", "CenterOfCircularShutter": [90, 70], "RadiusOfCircularShutter": 60}
IN_CIRCLE = np.hypot(ROW - 90, COLUMN - 70) <= 60
SHUTTERS = {
    "rectangle": (RECTANGLE, IN_RECTANGLE),
    "circle": (CIRCLE, IN_CIRCLE),
    "circle on tall pixels": (CIRCLE | {"PixelAspectRatio": [2, 1]}, np.hypot(2 * (ROW - 90), COLUMN - 70) <= 60),
    "polygon": (
        {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [11, 21, 11, 120, 150, 120, 150, 21]},
        IN_RECTANGLE,
    ),
    "combined": (RECTANGLE | CIRCLE | {"ShutterShape": ["RECTANGULAR", "CIRCULAR"]}, IN_RECTANGLE & IN_CIRCLE),
}


def through(opening, level=0):
    return np.where(opening, (DEEP - DEEP[opening].min()) / np.ptp(DEEP[opening]), level)


@pytest.mark.parametrize("name", SHUTTERS)
def test_a_shutter_is_black_and_what_it_hides_does_not_set_the_range(path, name):
    tags, opening = SHUTTERS[name]
    write_dicom(path, np.where(opening, ~DEEP, 0), PhotometricInterpretation="MONOCHROME1", **tags)
    np.testing.assert_allclose(read_image(path), through(opening), atol=1e-6)
    assert decode(path, 1).pixels[0, 0] == 1


def test_a_shutter_is_as_bright_as_the_header_says(path):
    write_dicom(path, DEEP, ShutterPresentationValue=0xFFFF, **CIRCLE)
    np.testing.assert_allclose(read_image(path), through(IN_CIRCLE, 1), atol=1e-6)


def test_a_bitmap_shutter_is_applied_and_is_no_overlay(path):
    dataset = pydicom.dcmread(write_dicom(path, DEEP, ShutterShape="BITMAP", ShutterOverlayGroup=0x6002))
    dataset.add_new(0x60020010, "US", GREY.shape[0])
    dataset.add_new(0x60020011, "US", GREY.shape[1])
    dataset.add_new(0x60023000, "OW", pydicom.pixels.pack_bits(~IN_CIRCLE))
    dataset.save_as(path)
    np.testing.assert_allclose(read_image(path), through(IN_CIRCLE), atol=1e-6)
    assert read_header(path).unsuitable == ""


@pytest.mark.parametrize(
    "tags",
    [
        rectangle(0, 0, 0, 0),
        rectangle(1, 160, 1, 152),
        rectangle(150, 11, 21, 120),
        rectangle(500, 600, 500, 600),
        rectangle(11, None, 21, 120),
        CIRCLE | {"CenterOfCircularShutter": 90},
        {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [1, 1, 9, 9, 50, 50]},
        *[{"ShutterShape": shape} for shape in ("POLYGONAL", "BITMAP", "CIRCULAR", "NONE")],
        *[{"PatientOrientation": value} for value in ("", "R", "R\\L", "A\\F", "P\\H", "X\\Y", "R\\F\\A", "RIGHT\\F")],
        {"PatientOrientation": "R\\F", "ViewPosition": "LL"},
    ],
)
def test_a_malformed_shutter_or_an_orientation_that_is_not_frontal_changes_nothing(path, tags):
    assert np.array_equal(read_image(write_dicom(path, DEEP, **tags)), decode(path, 1).pixels)


@pytest.mark.parametrize("along", ["L", "R", "LP"])
@pytest.mark.parametrize("down", ["F", "H"])
@pytest.mark.parametrize("sideways", [False, True])
def test_a_frontal_is_hung_the_usual_way(path, along, down, sideways):
    stored = DEEP[:: 1 if down == "F" else -1, :: -1 if along == "R" else 1]
    stored, directions = (stored.T, [down, along]) if sideways else (stored, [along, down])
    write_dicom(path, stored, PatientOrientation=directions)
    np.testing.assert_allclose(read_image(path), EXPECTED, atol=1e-6)
    assert np.array_equal(decode(path, 1).pixels, read_image(saved(stored, "PNG")))


def test_a_shutter_lies_on_the_stored_pixels(path):
    write_dicom(path, DEEP, PatientOrientation=["R", "F"], **RECTANGLE)
    np.testing.assert_allclose(read_image(path), through(IN_RECTANGLE)[:, ::-1], atol=1e-6)
