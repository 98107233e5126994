"""What a DICOM header says about an image and its patient, short of who the patient is."""

import datetime
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset, uid
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue

from cxr.data import attributes
from cxr.data.decoding import UnreadableImage, reading

# pydicom logs the value of each malformed tag, birth dates included.
logging.getLogger("pydicom").propagate = False

_PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
_OVERLAY_DATA_TAGS = range(0x60003000, 0x60203000, 0x20000)

# SNOMED codes, current and retired (DICOM PS3.16, CID 4010).
_VIEW_CODES = {
    "PA": ("272479007", "R-40888", "R-10214"),
    "AP": ("399348003", "R-10206"),
    "frontal": ("399033003", "R-10202"),
    "LATERAL": ("399067008", "R-102CD"),
    "LL": ("399173006", "R-10236"),
    "RL": ("399198007", "R-10232"),
}
_VIEW_MEANINGS = {
    "POSTERO ANTERIOR": "PA",
    "POSTEROANTERIOR": "PA",
    "ANTERO POSTERIOR": "AP",
    "ANTEROPOSTERIOR": "AP",
}
_LATERAL = re.compile(r"\b(LAT|LATERALE?|LL|RL|SEITLICH|PROFIL)\b")
# A lateral decubitus film is a frontal one, and "2 views" describes a whole examination.
_MAYBE_FRONTAL = re.compile(r"\b(PA|AP|P A|A P|FRONTAL|FACE|DECUB\w*|(2|TWO) ?(V|VIEWS?))\b")

_RADIOGRAPHY = ("CR", "DX", "DR", "RG", "XR", "RX")
_VAGUE_MODALITIES = ("", "OT", "SC")
_OTHER_MODALITIES = ("CT", "MR", "US", "MG", "PT", "NM", "XA", "RF", "IO", "PX", "XC", "SR", "DOC", "RTIMAGE")
_RADIOGRAPH_CLASSES = (
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
)
_CHEST = re.compile(r"CHEST|TH?[OÓ]RA[XCK]|LUNG|PULMO|POUMON|HEART|CXR|胸")
_NO_BODY_PART = ("", "UNKNOWN", "OTHER", "NONE")
_SCREEN = re.compile(r"\b(SCREEN ?(SAVE|SHOT|CAPTURE)|SNAPSHOT)\b")
_MARKED_UP = re.compile(
    r"\b(CAD[EX]?|CAD4\w+|AI|HEAT ?MAP|OVERLAYS?|ANNOTAT\w+|FINDINGS?|RESULTS?|REPORT|KEY IMAGES?)\b"
)


@dataclass(frozen=True)
class DicomHeader:
    """Text fields are "" when the header lacks them."""

    patient: str
    accession: str
    study_uid: str
    instance_uid: str
    date: str
    sex: str
    age: str
    view: str
    modality: str
    site: str
    scanner: str
    not_an_image: str
    unsuitable: str
    screen_capture: bool


def read_header(path: Path) -> DicomHeader:
    with reading(str(path)), path.open("rb") as file:
        tags, has_pixels = read_tags(file)
        not_an_image = why_not_an_image(tags)
        # An image without pixels is broken, whatever else its tags say.
        is_image = has_pixels and not not_an_image
        reason = _why_unsuitable(tags) if is_image else ""
        screen_capture = is_image and not reason and _is_screen_capture(tags)
        date = _date(tags, "StudyDate", "AcquisitionDate", "SeriesDate", "ContentDate")
        return DicomHeader(
            patient=_text(tags, "PatientID"),
            accession=_text(tags, "AccessionNumber"),
            study_uid=_text(tags, "StudyInstanceUID"),
            instance_uid=_text(tags, "SOPInstanceUID"),
            date=date.isoformat() if date else "",
            sex=attributes.sex(_text(tags, "PatientSex")),
            age=_age(tags, date),
            view=_view(tags),
            modality=_text(tags, "Modality").upper(),
            site=_text(tags, "InstitutionName"),
            scanner=f"{_text(tags, 'Manufacturer')} {_text(tags, 'ManufacturerModelName')}".strip(),
            not_an_image=not_an_image,
            unsuitable="it is a screen capture" if screen_capture else reason,
            screen_capture=screen_capture,
        )


def read_tags(file: BinaryIO) -> tuple[Dataset, bool]:
    """The tags before the pixels, and whether any pixels follow."""
    has_pixels = False

    def at_pixels(tag: int, _type: str | None, length: int) -> bool:
        nonlocal has_pixels
        has_pixels = tag in _PIXEL_TAGS and length > 0
        return tag in _PIXEL_TAGS

    tags = read_partial(file, stop_when=at_pixels, force=True)
    if len(tags) == 0 or not (_sop_class(tags) or has_pixels):
        raise UnreadableImage("its DICOM header is truncated or damaged")
    return tags, has_pixels


def why_not_an_image(tags: Dataset) -> str:
    sop_class = _sop_class(tags)
    if sop_class == uid.MediaStorageDirectoryStorage:
        return "it is a DICOMDIR index, not an image"
    if sop_class.type == "SOP Class":
        name = sop_class.name
        return "" if "Image Storage" in name else f"it is a DICOM object that is not an image ({name})"
    return "it is a private DICOM object, not an image" if sop_class.is_private and "Rows" not in tags else ""


def values_of(tags: Dataset, keyword: str) -> list[Any]:
    """A tag's values, be they none, one or several."""
    value = tags.get(keyword)
    values = value if isinstance(value, MultiValue | list) else [value]
    return [item for item in values if item not in (None, "")]


def _text(tags: Dataset, keyword: str) -> str:
    return "\\".join(map(str, values_of(tags, keyword))).strip(" \0")


def _words(tags: Dataset, *keywords: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", " ".join(_text(tags, keyword) for keyword in keywords).upper()))


def _first_item(tags: Dataset, keyword: str) -> Dataset:
    return next(iter(tags.get(keyword) or []), Dataset())


def _sop_class(tags: Dataset) -> uid.UID:
    return uid.UID(_text(tags, "SOPClassUID") or _text(tags.file_meta, "MediaStorageSOPClassUID"))


def _date(tags: Dataset, *keywords: str) -> datetime.date | None:
    for keyword in keywords:
        try:
            return datetime.date.fromisoformat(re.sub(r"[.\-]", "", _text(tags, keyword)))
        except ValueError:
            continue
    return None


def _age(tags: Dataset, date: datetime.date | None) -> str:
    """Whole years from the second birthday: with the date, a finer age would give away the birth date."""
    if stated := attributes.age(_text(tags, "PatientAge")):
        return stated
    born = _date(tags, "PatientBirthDate")
    if born is None or date is None or born > date:
        return ""
    months = 12 * (date.year - born.year) + date.month - born.month - (date.day < born.day)
    return str(months // 12) if months >= 24 else f"{round(months / 12, 2):g}"


def _view(tags: Dataset) -> str:
    if position := _text(tags, "ViewPosition"):
        return position.upper()
    coded = _first_item(tags, "ViewCodeSequence")
    for view, codes in _VIEW_CODES.items():
        if _text(coded, "CodeValue") in codes:
            return view
    if meaning := _words(coded, "CodeMeaning"):
        return _VIEW_MEANINGS.get(meaning, meaning)
    # Not StudyDescription, which the frontal image of the same examination shares.
    description = _words(tags, "SeriesDescription") or _words(tags, "AcquisitionDeviceProcessingDescription")
    return "LATERAL" if _LATERAL.search(description) and not _MAYBE_FRONTAL.search(description) else ""


def _why_unsuitable(tags: Dataset) -> str:
    """Any reason but being a screen capture. It quotes only terms of the standard."""
    modality, sop_class = _text(tags, "Modality").upper(), _sop_class(tags)
    if modality not in (*_RADIOGRAPHY, *_VAGUE_MODALITIES):
        return f"its modality is {modality if modality in _OTHER_MODALITIES else 'another'}, not radiography"
    if sop_class.type == "SOP Class" and sop_class not in _RADIOGRAPH_CLASSES and not _is_secondary(tags):
        return f"it is not a radiograph ({sop_class.name})"
    part = _words(tags, "BodyPartExamined") or _words(_first_item(tags, "AnatomicRegionSequence"), "CodeMeaning")
    if part not in _NO_BODY_PART and (not _CHEST.search(part) or re.search("SPINE|VERTEBRA", part)):
        return "it shows a body part other than the chest"
    if any(tag in tags for tag in _OVERLAY_DATA_TAGS) or tags.get("GraphicAnnotationSequence"):
        return "it has an overlay, which may mark a finding"
    if _text(tags, "BurnedInAnnotation").upper() == "YES":
        return "it has burned-in annotation"
    if _MARKED_UP.search(_words(tags, "ImageType", "SeriesDescription", "DerivationDescription")):
        return "it is described as annotated, a report or the output of detection software"
    return ""


def _is_secondary(tags: Dataset) -> bool:
    return "Secondary Capture" in _sop_class(tags).name


def _is_screen_capture(tags: Dataset) -> bool:
    if _SCREEN.search(_words(tags, "ImageType", "SeriesDescription", "DerivationDescription")):
        return True
    # Public sets such as RSNA's, and digitised films, wrap plain radiographs as secondary captures.
    plain_radiograph = (
        _text(tags, "Modality").upper() in _RADIOGRAPHY
        and tags.get("SamplesPerPixel") == 1
        and (
            _text(tags, "ConversionType") == "DF"
            or (_view(tags) != "" and not {"DERIVED", "SECONDARY"} & set(_words(tags, "ImageType").split()))
        )
    )
    return _is_secondary(tags) and not plain_radiograph
