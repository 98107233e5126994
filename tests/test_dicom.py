import logging

import imagecodecs
import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom, write_dose_report
from pydicom import Dataset, uid
from pydicom.fileset import FileSet
from scipy import ndimage

from cxr.data.dicom import DicomHeader, read_header
from cxr.data.images import UnreadableImage, decode, read_image

_FIELD = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((48, 64)), 3)
GREY = np.rint((_FIELD - _FIELD.min()) / np.ptp(_FIELD) * 255).astype(np.uint8)
EXPECTED = GREY / 255
DEEP = GREY.astype(np.uint16) * 16
SIGNED = DEEP.astype(np.int16) - 2048
RGB = np.dstack([GREY] * 3)
JUNK = np.random.default_rng(1).integers(16, size=GREY.shape, dtype=np.uint16)
SECONDARY = uid.SecondaryCaptureImageStorage


@pytest.fixture
def path(tmp_path):
    return tmp_path / "IM000001"


def sequence(**tags):
    item = Dataset()
    item.update(tags)
    return [item]


def table(first_input, entries, bits=16, as_words=True):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first_input, bits])
    item.add_new("LUTData", *(("OW", entries.tobytes()) if as_words else ("US", entries.tolist())))
    return [item]


def cause_of(source):
    with pytest.raises(UnreadableImage) as refusal:
        read_image(source)
    return refusal.value.cause


SHUFFLE = np.random.default_rng(2).permutation(256).astype(np.uint16)
SHUFFLED = np.argsort(SHUFFLE).astype(np.uint16)[GREY]
PALETTE = {
    f"{colour}PaletteColorLookupTable{part}": value
    for colour in ("Red", "Green", "Blue")
    for part, value in (("Descriptor", [256, 0, 16]), ("Data", (SHUFFLE * 257).tobytes()))
}
NATIVE = {
    "8 bits": (GREY, {}),
    "implicit VR": (DEEP, {"syntax": uid.ImplicitVRLittleEndian}),
    "deflated": (DEEP, {"syntax": uid.DeflatedExplicitVRLittleEndian}),
    "big-endian": (DEEP.astype(">u2"), {"syntax": uid.ExplicitVRBigEndian}),
    "signed": (SIGNED, {"BitsStored": 12}),
    "signed, sign not extended": (SIGNED & 0xFFF, {"BitsStored": 12}),
    "junk in the high bits": (DEEP | JUNK << 12, {"BitsStored": 12}),
    "junk in the low bits": (DEEP << 4 | JUNK, {"BitsStored": 12, "HighBit": 15}),
    "MONOCHROME1": (4095 - DEEP, {"PhotometricInterpretation": "MONOCHROME1"}),
    "MONOCHROME1 and INVERSE": (
        ~GREY,
        {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
    ),
    "INVERSE": (~GREY, {"PresentationLUTShape": "INVERSE"}),
    "negative slope": (~GREY, {"RescaleSlope": -2, "RescaleIntercept": 100}),
    "empty rescale and window": (GREY, dict.fromkeys(["RescaleSlope", "WindowCenter", "WindowWidth"], "")),
    "window of no width": (DEEP, {"WindowCenter": 0, "WindowWidth": 0}),
    "window beside the data": (DEEP, {"WindowCenter": 9000, "WindowWidth": 500}),
    "window left from 8 bits": (DEEP, {"WindowCenter": 128, "WindowWidth": 256}),
    "modality table": (SHUFFLED + 7, {"ModalityLUTSequence": table(7, SHUFFLE)}),
    "VOI table before window": (
        SHUFFLED,
        {"VOILUTSequence": table(0, SHUFFLE), "WindowCenter": 99, "WindowWidth": 99},
    ),
    "VOI table as numbers": (SHUFFLED, {"VOILUTSequence": table(0, SHUFFLE, as_words=False)}),
    "VOI table, implicit VR": (
        SHUFFLED,
        {"VOILUTSequence": table(0, SHUFFLE), "syntax": uid.ImplicitVRLittleEndian},
    ),
    "VOI table of bytes": (
        DEEP,
        {"VOILUTSequence": table(0, np.arange(256, dtype=np.uint8).repeat(16), bits=8)},
    ),
    "RGB": (RGB, {}),
    "RGB planes": (RGB, {"PlanarConfiguration": 1, "PixelData": GREY.tobytes() * 3}),
    "YBR": (np.dstack([GREY, GREY * 0 + 128, GREY * 0 + 128]), {"PhotometricInterpretation": "YBR_FULL"}),
    "palette": (SHUFFLED.astype(np.uint8), {"PhotometricInterpretation": "PALETTE COLOR", **PALETTE}),
}


@pytest.mark.parametrize("name", NATIVE)
def test_every_way_to_store_the_picture_gives_it_back(path, name):
    pixels, tags = NATIVE[name]
    np.testing.assert_allclose(read_image(write_dicom(path, pixels, **tags)), EXPECTED, atol=1e-6)


def lossless_jpeg(pixels, predictor=1, bits=16):
    return imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=predictor, bitspersample=bits)


def j2k(pixels, **options):
    return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", **options)


YBR = {"PhotometricInterpretation": "YBR_FULL_422"}
COMPRESSED = {
    "JPEG": (GREY, uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode(GREY, 98), {}),
    "JPEG YBR": (RGB, uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode(RGB, 98), YBR),
    "JPEG YBR called RGB": (RGB, uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode(RGB, 98), {}),
    "JPEG RGB": (RGB, uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode(RGB, 98, outcolorspace="RGB"), {}),
    "JPEG 12-bit": (DEEP, uid.JPEGExtended12Bit, imagecodecs.jpeg8_encode(DEEP, 98, bitspersample=12), {}),
    "JPEG Lossless": (DEEP, uid.JPEGLosslessSV1, lossless_jpeg(DEEP, bits=12), {}),
    "JPEG Lossless signed": (
        SIGNED,
        uid.JPEGLossless,
        lossless_jpeg(SIGNED.view(np.uint16), predictor=6),
        {},
    ),
    "JPEG-LS": (DEEP, uid.JPEGLSLossless, imagecodecs.jpegls_encode(DEEP), {}),
    "JPEG-LS near-lossless": (DEEP, uid.JPEGLSNearLossless, imagecodecs.jpegls_encode(DEEP, 2), {}),
    "JPEG-LS RGB": (RGB, uid.JPEGLSLossless, imagecodecs.jpegls_encode(RGB), {}),
    "JPEG 2000": (DEEP, uid.JPEG2000Lossless, j2k(DEEP), {}),
    "JPEG 2000 signed": (SIGNED, uid.JPEG2000, j2k(SIGNED), {}),
    "JPEG 2000 RCT": (RGB, uid.JPEG2000Lossless, j2k(RGB), {"PhotometricInterpretation": "YBR_RCT"}),
    "HTJ2K": (DEEP, uid.HTJ2KLossless, imagecodecs.htj2k_encode(DEEP, reversible=True), {}),
}


@pytest.mark.parametrize("name", COMPRESSED)
def test_compressed_pixels_are_read_whole_or_not_at_all(path, name):
    pixels, syntax, stream, tags = COMPRESSED[name]
    stream = bytes(stream)
    content = write_dicom(path, pixels, syntax=syntax, compressed=stream, **tags).read_bytes()
    assert np.abs(read_image(content) - EXPECTED).mean() < 0.005
    assert "truncated" in cause_of(content[: -len(stream) // 4])
    assert "truncated" in cause_of(write_dicom(path, pixels, syntax=syntax, compressed=stream[:-200], **tags))
    assert "not of the size" in cause_of(write_dicom(path, pixels[:8], syntax=syntax, compressed=stream, **tags))


def test_rle(path):
    dataset = pydicom.dcmread(write_dicom(path, SIGNED))
    dataset.compress(uid.RLELossless, encoding_plugin="pydicom")
    dataset.save_as(path)
    np.testing.assert_allclose(read_image(path), EXPECTED, atol=1e-6)


def test_lossy_overshoot_stays_bright(path):
    pixels = DEEP // 4 + 20  # past the 10 bits that the header gives
    stream = bytes(imagecodecs.jpeg8_encode(pixels, 98, bitspersample=12))
    write_dicom(path, pixels, syntax=uid.JPEGExtended12Bit, compressed=stream, BitsStored=10)
    assert np.abs(read_image(path) - EXPECTED).max() < 0.02


@pytest.mark.parametrize("implicit", [True, False])
def test_a_file_without_preamble_or_file_meta(path, implicit):
    bare = Dataset(pydicom.dcmread(write_dicom(path, DEEP, BitsStored=12)))
    bare.save_as(path, implicit_vr=implicit, little_endian=True)
    assert path.read_bytes()[:2] == b"\x08\0"
    radiograph = decode(path)
    np.testing.assert_allclose(radiograph.pixels, EXPECTED, atol=1e-6)
    assert (radiograph.format, radiograph.mode, read_header(path).patient) == (
        "DICOM",
        "MONOCHROME2-12",
        "P0001",
    )


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_the_first_window_that_fits_is_applied_between_rescale_and_inversion(path, function):
    tags = {"RescaleSlope": 2, "RescaleIntercept": -100, "VOILUTFunction": function}
    dataset = pydicom.dcmread(write_dicom(path, GREY, WindowCenter=150, WindowWidth=200, **tags))
    shown = pydicom.pixels.apply_windowing(GREY * 2.0 - 100, dataset)
    windows = {"WindowCenter": [9000, 150, 100], "WindowWidth": [10, 200, 400]}
    write_dicom(path, GREY, PhotometricInterpretation="MONOCHROME1", **windows, **tags)
    np.testing.assert_allclose(read_image(path), (shown.max() - shown) / np.ptp(shown), atol=1e-5)


@pytest.mark.parametrize(
    ("pixels", "padding", "tags"),
    [
        (SIGNED, -30000, {"PixelPaddingValue": -30000}),
        (DEEP, 60500, {"PixelPaddingValue": 61000, "PixelPaddingRangeLimit": 60000}),
        (5000 - DEEP, 0, {"PixelPaddingValue": 0, "PhotometricInterpretation": "MONOCHROME1"}),
    ],
)
def test_padding_is_black_and_does_not_set_the_range(path, pixels, padding, tags):
    write_dicom(path, np.pad(pixels, 4, constant_values=padding), **tags)
    np.testing.assert_allclose(read_image(path), np.pad(EXPECTED, 4), atol=1e-6)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PixelData": None}, "no pixel data"),
        ({"PixelData": GREY.tobytes()[:1000]}, "truncated"),
        ({"PixelData": bytes(GREY.size)}, "blank"),
        ({"PixelData": GREY.tobytes() * 2, "NumberOfFrames": 2}, "2 frames"),
        ({"PixelData": GREY.tobytes() * 3}, "3 frames"),
        ({"Rows": 13000, "Columns": 13000}, "150 megapixels"),
        ({"PhotometricInterpretation": "HSV"}, "PhotometricInterpretation"),
        ({"syntax": uid.MPEG2MPML, "compressed": b"video!"}, "transfer syntax"),
    ],
)
def test_a_broken_image_is_refused_and_still_counts_as_an_image(path, tags, cause):
    assert cause in cause_of(write_dicom(path, GREY, **tags))
    assert read_header(path).not_an_image == read_header(path).unsuitable == ""


def test_the_header_gives_the_examination_and_never_name_or_birth_date(path):
    tags = {
        "PatientID": " 007",
        "AccessionNumber": "A1",
        "StudyInstanceUID": "1.2.3",
        "SOPInstanceUID": "1.2.4",
        "PatientSex": "F",
        "PatientBirthDate": "19700316",
        "InstitutionName": "Universitätsklinik",
        "Manufacturer": "Maker",
        "ManufacturerModelName": "X 2",
    }
    assert read_header(write_dicom(path, GREY, **tags)) == DicomHeader(
        *(
            "007",
            "A1",
            "1.2.3",
            "1.2.4",
            "2024-03-15",
            "F",
            "53",
            "PA",
            "DX",
            "Universitätsklinik",
            "Maker X 2",
        ),
        not_an_image="",
        unsuitable="",
        screen_capture=False,
    )


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    ("tags", "field", "expected"),
    [
        ({"PatientAge": "045Y"}, "age", "45"),
        ({"PatientAge": "018M"}, "age", "1.5"),
        ({"PatientAge": "026W"}, "age", "0.5"),
        ({"PatientAge": "073D"}, "age", "0.2"),
        ({"PatientAge": "51"}, "age", "51"),
        ({"PatientBirthDate": "20230901"}, "age", "0.5"),
        ({"PatientBirthDate": "20250101"}, "age", ""),
        ({"PatientSex": "O"}, "sex", ""),
        ({"PatientID": None}, "patient", ""),
        ({"StudyDate": "00000000", "ContentDate": "20200102"}, "date", "2020-01-02"),
        ({"ViewPosition": "LL"}, "view", "LL"),
        ({"ViewPosition": "", "ViewCodeSequence": sequence(CodeValue="399348003")}, "view", "AP"),
        ({"ViewPosition": "", "ViewCodeSequence": sequence(CodeMeaning="postero-anterior")}, "view", "PA"),
        ({"ViewPosition": "", "SeriesDescription": "Chest_Lat."}, "view", "LATERAL"),
        ({"ViewPosition": "", "SeriesDescription": "Chest PA and lateral"}, "view", ""),
        ({"ViewPosition": "", "SeriesDescription": "Lateral decubitus"}, "view", ""),
        ({"ViewPosition": "", "SeriesDescription": "Bilateral ribs, plate"}, "view", ""),
        ({"ViewPosition": "", "StudyDescription": "Chest lateral"}, "view", ""),
    ],
)
def test_header_fields(path, tags, field, expected):
    assert getattr(read_header(write_dicom(path, GREY, **tags)), field) == expected


@pytest.mark.parametrize(
    "tags",
    [
        {"SOPClassUID": SECONDARY, "Modality": "CR", "ConversionType": "WSD", "ImageType": None},  # as RSNA's
        {"SOPClassUID": SECONDARY, "Modality": "RG", "ConversionType": "DF", "ViewPosition": None},
        {"SOPClassUID": "1.2.3.4.5"},
        {"ImageType": ["DERIVED", "SECONDARY"], "BurnedInAnnotation": "NO"},
        {"BodyPartExamined": None, "Modality": None},
        {"BodyPartExamined": "THORAX"},
        {"BodyPartExamined": "CHESTABDOMEN"},
        {"SeriesDescription": "TB screening, chair", "StudyDescription": "Known CAD"},
    ],
)
def test_plain_chest_radiographs_are_usable(path, tags):
    header = read_header(write_dicom(path, GREY, **tags))
    assert (header.not_an_image, header.unsuitable, header.screen_capture) == ("", "", False)


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"SOPClassUID": SECONDARY, "Modality": "OT"}, "screen capture"),
        ({"SOPClassUID": SECONDARY, "ImageType": ["DERIVED", "SECONDARY"]}, "screen capture"),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "screen capture"),
        (
            {"SOPClassUID": SECONDARY, "Modality": "OT", "SeriesDescription": "CAD for SMITH"},
            "detection software",
        ),
        ({"BurnedInAnnotation": "YES"}, "burned-in"),
        ({"BodyPartExamined": "SMITH KNEE"}, "body part"),
        ({"BodyPartExamined": "THORACIC SPINE"}, "body part"),
        ({"BodyPartExamined": "", "AnatomicRegionSequence": sequence(CodeMeaning="Hand")}, "body part"),
        ({"Modality": "CT"}, "CT"),
        ({"Modality": "SMITH"}, "modality"),
        ({"SOPClassUID": uid.MRImageStorage, "Modality": ""}, "MR Image"),
    ],
)
def test_unsuitable_images_get_a_reason_that_quotes_no_free_text(path, tags, reason):
    header = read_header(write_dicom(path, GREY, **tags))
    assert reason in header.unsuitable
    assert "SMITH" not in header.unsuitable
    assert header.screen_capture == (reason == "screen capture")


def test_an_overlay_plane_is_unsuitable(path):
    dataset = pydicom.dcmread(write_dicom(path, GREY))
    dataset.add_new(0x60023000, "OW", bytes(GREY.size // 8))
    dataset.save_as(path)
    assert "overlay" in read_header(path).unsuitable


@pytest.mark.parametrize(
    "sop_class",
    [
        uid.XRayRadiationDoseSRStorage,
        uid.GrayscaleSoftcopyPresentationStateStorage,
        uid.EncapsulatedPDFStorage,
    ],
)
def test_other_objects_are_not_images(path, sop_class):
    write_dose_report(path, SOPClassUID=sop_class)
    assert sop_class.name in read_header(path).not_an_image
    assert cause_of(path) == read_header(path).not_an_image


def test_a_dicomdir_is_not_an_image(tmp_path):
    FileSet().write(tmp_path)
    assert "DICOMDIR" in read_header(tmp_path / "DICOMDIR").not_an_image


@pytest.mark.parametrize("length", [132, 150, 300])
def test_a_cut_header_is_refused(path, length):
    path.write_bytes(write_dicom(path, GREY).read_bytes()[:length])
    with pytest.raises(UnreadableImage, match=r"IM000001.*truncated"):
        read_header(path)


@pytest.mark.filterwarnings("error")
def test_a_malformed_tag_reaches_neither_warnings_nor_logs(path, monkeypatch):
    records = []
    listener = logging.Handler()
    listener.emit = records.append
    monkeypatch.setattr(logging.root, "handlers", [listener])
    content = write_dicom(path, GREY, StudyInstanceUID="1.2.3.4.55").read_bytes()
    path.write_bytes(content.replace(b"1.2.3.4.55", b"not a UID!"))
    assert read_header(path).study_uid == "not a UID!"
    assert records == []
