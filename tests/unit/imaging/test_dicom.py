import logging

import imagecodecs
import numpy as np
import pydicom
import pytest
from dicom_files import write_dicom, write_dose_report
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.fileset import FileSet
from scipy import ndimage

from cxr.imaging.decoding import UnreadableImage
from cxr.imaging.dicom.header import DicomHeader, read_header
from cxr.imaging.reader import decode, read_image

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


QUALIFIERS = sequence(UniversalEntityID="1.2.9")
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


CODECS = {
    "JPEG 2000": (uid.JPEG2000Lossless, lambda pixels, bits: j2k(pixels, bitspersample=bits)),
    "JPEG Lossless": (uid.JPEGLosslessSV1, lambda pixels, bits: lossless_jpeg(pixels, bits=bits)),
    "JPEG-LS": (uid.JPEGLSLossless, lambda pixels, _bits: imagecodecs.jpegls_encode(pixels)),  # always 16 bits
}
BOX = np.pad(np.ones((10, 10), np.uint16), ((5, 33), (5, 49)))
DEPTHS = {  # what is encoded, the codestream's bits, BitsStored, signed, and whether version 1 was right
    "deeper": (DEEP * 4, 14, 12, False, False),
    "far deeper": (GREY * np.uint16(256), 16, 8, False, False),
    "deeper, signed": ((SIGNED * 16).view(np.uint16), 16, 12, True, False),
    "deeper, top bits unused": (DEEP, 16, 12, False, True),
    "deeper, sign not extended": (SIGNED.view(np.uint16) & 0xFFF, 16, 12, True, True),
    "deeper, overlay in the top bit": (DEEP | BOX << 15, 16, 12, False, True),
    "shallower": (DEEP, 12, 16, False, True),
    "shallower, signed": (SIGNED.view(np.uint16) & 0xFFF, 12, 16, True, False),
    "shallower, signed but never negative": (DEEP, 12, 16, True, True),
}


@pytest.mark.parametrize(
    ("codec", "case"),
    [(codec, case) for codec in CODECS for case in DEPTHS if codec != "JPEG-LS" or DEPTHS[case][1] == 16],
)
def test_a_codestream_of_another_depth_does_not_wrap_round(path, codec, case):
    (syntax, encode), (pixels, bits, bits_stored, signed, was_right) = CODECS[codec], DEPTHS[case]
    stream = bytes(encode(pixels, bits))
    write_dicom(path, pixels, syntax=syntax, compressed=stream, BitsStored=bits_stored, PixelRepresentation=int(signed))
    np.testing.assert_allclose(read_image(path), EXPECTED, atol=1e-6)
    if case != "far deeper":
        assert np.allclose(decode(path, 1).pixels, EXPECTED, atol=1e-6) == was_right


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("keyword", "pixels", "first_input", "tags"),
    [
        ("VOILUTSequence", SHUFFLED, -100, {"RescaleSlope": 1, "RescaleIntercept": -100}),
        ("VOILUTSequence", SHUFFLED.astype(np.int16), 40000, {"RescaleSlope": 1, "RescaleIntercept": 40000}),
        ("VOILUTSequence", SHUFFLED + 40000, 40000, {}),
        ("ModalityLUTSequence", SHUFFLED.astype(np.int16) - 100, -100, {}),
        ("ModalityLUTSequence", SHUFFLED + 40000, 40000, {}),
    ],
)
def test_a_tables_first_input_gets_its_sign_from_the_picture(path, syntax, keyword, pixels, first_input, tags):
    write_dicom(path, pixels, syntax=syntax, **tags, **{keyword: table(first_input % 2**16, SHUFFLE)})
    np.testing.assert_allclose(read_image(path), EXPECTED, atol=1e-6)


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
        ({"syntax": uid.MPEG2MPML, "compressed": b"video!"}, "Main Level) is not supported"),
        ({"Columns": None}, "does not give Columns"),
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
        "SeriesInstanceUID": "1.2.5",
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
            "",
            "A1",
            "1.2.3",
            "1.2.5",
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
        ({"PatientAge": "000Y", "PatientBirthDate": "19620309"}, "age", "62"),
        ({"PatientAge": "000D", "PatientBirthDate": "19620309"}, "age", "62"),
        ({"PatientAge": "000D", "PatientBirthDate": "20240315"}, "age", "0"),
        ({"PatientAge": "001D"}, "age", "0"),
        ({"PatientAge": "000Y"}, "age", ""),
        ({"PatientBirthDate": "19000101", "StudyDate": "20100101"}, "age", ""),
        ({"PatientAge": "000Y", "PatientBirthDate": "00010101"}, "age", ""),
        ({"IssuerOfPatientID": "NORTH", "IssuerOfPatientIDQualifiersSequence": QUALIFIERS}, "issuer", "NORTH"),
        ({"IssuerOfPatientID": "", "IssuerOfPatientIDQualifiersSequence": QUALIFIERS}, "issuer", "1.2.9"),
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
        ({"ViewPosition": "", "ViewCodeSequence": sequence(CodeMeaning="postero-anterior oblique")}, "view", "OBLIQUE"),
        ({"ViewPosition": "", "SeriesDescription": "Chest PA oblique"}, "view", "OBLIQUE"),
        ({"ViewPosition": "RLO"}, "view", "OBLIQUE"),
        ({"ViewPosition": "AP_OBL"}, "view", "OBLIQUE"),
        ({"ViewCodeSequence": sequence(CodeValue="399059000")}, "view", "OBLIQUE"),
        ({"ViewCodeSequence": sequence(CodeValue="399173006")}, "view", "LL"),
        ({"ViewCodeSequence": sequence(CodeValue="399348003")}, "view", "PA"),
        ({"ViewCodeSequence": sequence(CodeMeaning="left lateral decubitus")}, "view", "PA"),
        ({"SeriesDescription": "Chest RAO"}, "view", "OBLIQUE"),
        ({"SeriesDescription": "Chest lateral"}, "view", "LATERAL"),
        ({"SeriesDescription": "Chest PA/LAT"}, "view", "PA"),
        ({"SeriesDescription": "Chest PA + oblique"}, "view", "PA"),
        ({"SeriesDescription": "Chest with lateral"}, "view", "PA"),
        ({"SeriesDescription": "Chest, lateral"}, "view", "LATERAL"),
        ({"SeriesDescription": "Chest PA, oblique"}, "view", "PA"),
        ({"ViewPosition": "UNKNOWN", "SeriesDescription": "Thorax seitlich"}, "view", "LATERAL"),
        ({"ViewPosition": "UNKNOWN", "ViewCodeSequence": sequence(CodeValue="399348003")}, "view", "AP"),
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
        {"PresentationIntentType": "FOR PRESENTATION", "QualityControlImage": "NO"},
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
        ({"PresentationIntentType": "FOR PROCESSING"}, "FOR PROCESSING"),
        ({"SOPClassUID": uid.DigitalXRayImageStorageForProcessing}, "FOR PROCESSING"),
        ({"QualityControlImage": "YES"}, "quality-control"),
        ({"QualityControlSubject": "YES"}, "quality-control"),
        ({"BodyPartExamined": "PHANTOM"}, "phantom"),
        ({"AnatomicRegionSequence": sequence(CodeValue="706342009")}, "phantom"),
        ({"BodyPartExamined": "SMITH KNEE"}, "body part"),
        ({"BodyPartExamined": "THORACIC SPINE"}, "body part"),
        ({"BodyPartExamined": "", "AnatomicRegionSequence": sequence(CodeMeaning="Hand")}, "body part"),
        ({"BodyPartExamined": None, "SeriesDescription": "Abdomen AP"}, "body part"),
        ({"SeriesDescription": "Bone Suppression"}, "detection software"),
        ({"SeriesDescription": "Daily QA"}, "quality-control"),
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


@pytest.mark.parametrize("drawn", [False, True])
def test_an_overlay_plane_is_unsuitable_only_if_something_is_drawn_on_it(path, drawn):
    dataset = pydicom.dcmread(write_dicom(path, GREY))
    dataset.add_new(0x60023000, "OW", bytes([drawn]) + bytes(GREY.size // 8 - 1))
    dataset.save_as(path)
    assert ("overlay" in read_header(path).unsuitable) == drawn


def with_raw(path, keyword, vr, content, **tags):
    """A file with bytes in one tag that pydicom would not write."""
    dataset = pydicom.dcmread(write_dicom(path, DEEP, **tags))
    tag = pydicom.tag.Tag(keyword)
    content += b" " * (len(content) % 2)
    dataset._dict[tag] = RawDataElement(tag, vr, len(content), content, 0, False, True)
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "ascii"])
@pytest.mark.parametrize(
    "name",
    ["TÓRAX", "TÒRAX", "Pecho", "GÖĞÜS", "KEUHKOT", "MELLKAS", "Грудная клетка", "胸部", "PECHO ABDOMEN", "PORT"],
)
def test_a_chest_in_any_language_and_character_set_is_usable(path, name, encoding):
    assert read_header(with_raw(path, "BodyPartExamined", "CS", name.encode(encoding, "replace"))).unsuitable == ""


@pytest.mark.parametrize(
    ("name", "encoding", "character_set"),
    [
        *[(name, "ascii", None) for name in ("TSPINE", "ABDOMENPELVIS", "L_KNEE", "Rodilla", "RIB", "UP_EXTREMITY")],
        ("Schädel", "latin-1", None),
        ("Schädel", "utf-8", "ISO_IR 100"),
        ("Череп", "iso8859_5", "ISO_IR 144"),
        ("腹部", "gb18030", "GB18030"),
        ("胸椎", "utf-8", "ISO_IR 192"),
    ],
)
def test_a_known_other_body_part_is_unsuitable(path, name, encoding, character_set):
    with_raw(path, "BodyPartExamined", "CS", name.encode(encoding), SpecificCharacterSet=character_set)
    assert "body part" in read_header(path).unsuitable


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("keyword", "vr", "content"),
    [
        ("RescaleSlope", "DS", b"1,0000"),
        ("RescaleSlope", "DS", b"NaN"),
        ("RescaleSlope", "DS", b"1\\1"),
        ("RescaleIntercept", "DS", b"none"),
        ("WindowCenter", "DS", b"auto"),
        ("NumberOfFrames", "IS", b"1,0"),
        ("NumberOfFrames", "IS", b"1A"),
        ("NumberOfFrames", "IS", b"-1"),
        ("PhotometricInterpretation", "CS", b"Monochrome2"),
        ("PixelPaddingValue", "UL", b"\0\0"),
        ("PixelPaddingValue", "OW", b"\xff\xff"),
        *[(keyword, "US", b"") for keyword in ("BitsStored", "HighBit", "PixelRepresentation", "SamplesPerPixel")],
        ("BitsStored", "US", b"\x20\0"),
        ("PlanarConfiguration", "UL", b"\0\0"),
        ("PatientAge", "FD", b"045Y"),
        ("InstitutionName", "ZZ", b"North"),
        ("ViewCodeSequence", "LO", b"PA"),
        ("VOILUTSequence", "LO", b"none"),
        ("ModalityLUTSequence", "SQ", b"\xfe\xff\0\xe0\0\0\0\0"),
    ],
)
def test_an_odd_tag_does_not_refuse_the_picture(path, keyword, vr, content, version):
    radiograph = decode(with_raw(path, keyword, vr, content, WindowWidth=100), version)
    np.testing.assert_allclose(radiograph.pixels, EXPECTED, atol=1e-6)
    assert radiograph.header == read_header(path)


def test_a_decimal_comma_is_a_point(path):
    expected = read_image(write_dicom(path, DEEP, WindowCenter=2047.5, WindowWidth=2000))
    assert np.array_equal(read_image(with_raw(path, "WindowCenter", "DS", b"2047,5", WindowWidth=2000)), expected)


@pytest.mark.parametrize("trailer", [bytes(7), b"junk after the pixels", b"\xfc\xff\xfc\xffOB\0\0\xff\xff\xff\xff"])
def test_what_follows_the_pixels_is_ignored(path, trailer):
    np.testing.assert_allclose(read_image(write_dicom(path, DEEP).read_bytes() + trailer), EXPECTED, atol=1e-6)


def test_pixels_that_belie_the_transfer_syntax_are_read_as_what_they_are(path):
    plain = write_dicom(path, DEEP).read_bytes().replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.10008.1.2.5\0")
    other = write_dicom(path, DEEP, syntax=uid.JPEGLosslessSV1, compressed=bytes(j2k(DEEP)))
    for source in (plain, other):
        np.testing.assert_allclose(read_image(source), EXPECTED, atol=1e-6)


def test_a_file_cut_before_its_pixels_is_called_truncated(path):
    content = write_dicom(path, GREY).read_bytes()
    assert "truncated" in cause_of(content[: content.index(b"Invented") + 3])
    assert "damaged" in cause_of(content[:132] + bytes(800))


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
