"""What a DICOM header says about an image and its patient, short of who the patient is."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.charset import convert_encodings, decode_bytes

from cxr.imaging.decoding import reading
from cxr.imaging.dicom import body_parts
from cxr.imaging.dicom.geometry import has_drawn_overlay
from cxr.imaging.dicom.projection import view_of
from cxr.imaging.dicom.tags import first_item, number_of, read_tags, sop_class_of, text_of, values_of, words_of
from cxr.labels import attributes

# Systems write 1900-01-01, 1901-01-01 or the start of their calendar for an unknown birth date.
_LAST_PLACEHOLDER_BIRTH = datetime.date(1901, 1, 1)
_ZERO_AGE = re.compile(r"0+ ?[DWMY]?", re.IGNORECASE)

MAKER_OF_RESULTS = "cxr"
_RADIOGRAPHY = ("CR", "DX", "DR", "RG", "XR", "RX")
_VAGUE_MODALITIES = ("", "OT", "SC")
_OTHER_MODALITIES = ("CT", "MR", "US", "MG", "PT", "NM", "XA", "RF", "IO", "PX", "XC", "SR", "DOC", "RTIMAGE")
_RADIOGRAPH_CLASSES = (
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
)
_PHANTOM = re.compile(r"\b((PH|F)ANT[OÔ]ME?|FLAT ?FIELD|(DAILY|WEEKLY|MONTHLY) Q[AC])\b")
_PHANTOM_CODES = ("706342009", "113681")
_SCREEN = re.compile(r"\b(SCREEN ?(SAVE|SHOT|CAPTURE)|SNAPSHOT)\b")
_MARKED_UP = re.compile(
    r"\b(CAD[EX]?|CAD4\w+|AI|HEAT ?MAP|OVERLAYS?|ANNOTAT\w+|FINDINGS?|RESULTS?|REPORT|KEY IMAGES?"
    r"|BONE SUPPRESS\w+|LUNIT|QXR|ANNALISE|CLEARREAD)\b"
)


@dataclass(frozen=True)
class DicomHeader:
    """Text fields are "" when the header lacks them."""

    patient: str
    issuer: str
    accession: str
    study_uid: str
    series_uid: str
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
        return header_of(*read_tags(file))


def header_of(tags: Dataset, has_pixels: bool) -> DicomHeader:
    not_an_image = _why_not_an_image(tags)
    # An image without pixels is broken, whatever else its tags say.
    is_image = has_pixels and not not_an_image
    reason = _why_unsuitable(tags) if is_image else ""
    screen_capture = is_image and not reason and _is_screen_capture(tags)
    date = _date(tags, "StudyDate", "AcquisitionDate", "SeriesDate", "ContentDate")
    qualifiers = first_item(tags, "IssuerOfPatientIDQualifiersSequence")
    return DicomHeader(
        patient=text_of(tags, "PatientID"),
        issuer=text_of(tags, "IssuerOfPatientID") or text_of(qualifiers, "UniversalEntityID"),
        accession=text_of(tags, "AccessionNumber"),
        study_uid=text_of(tags, "StudyInstanceUID"),
        series_uid=text_of(tags, "SeriesInstanceUID"),
        instance_uid=text_of(tags, "SOPInstanceUID"),
        date=date.isoformat() if date else "",
        sex=attributes.sex(text_of(tags, "PatientSex")),
        age=_age(tags, date),
        view=view_of(tags),
        modality=text_of(tags, "Modality").upper(),
        site=text_of(tags, "InstitutionName"),
        scanner=f"{text_of(tags, 'Manufacturer')} {text_of(tags, 'ManufacturerModelName')}".strip(),
        not_an_image=not_an_image,
        unsuitable="it is a screen capture" if screen_capture else reason,
        screen_capture=screen_capture,
    )


def _why_not_an_image(tags: Dataset) -> str:
    sop_class = sop_class_of(tags)
    if sop_class == uid.MediaStorageDirectoryStorage:
        return "it is a DICOMDIR index, not an image"
    if text_of(tags, "Manufacturer") == MAKER_OF_RESULTS:
        return "it is a result from cxr predict, not an image"
    if sop_class.type == "SOP Class":
        name = sop_class.name
        return "" if "Image Storage" in name else f"it is a DICOM object that is not an image ({name})"
    if sop_class.is_private and "Rows" not in tags:
        return f"it is {'a private' if sop_class else 'an unknown'} DICOM object, not an image"
    return ""


def _date(tags: Dataset, *keywords: str) -> datetime.date | None:
    for keyword in keywords:
        try:
            return datetime.date.fromisoformat(re.sub(r"[.\-]", "", text_of(tags, keyword)))
        except ValueError:
            continue
    return None


def _age(tags: Dataset, date: datetime.date | None) -> str:
    """Whole years from the second birthday: with the date, a finer age would give away the birth date."""
    stated = text_of(tags, "PatientAge")
    if not _ZERO_AGE.fullmatch(stated) and (age := attributes.age(stated)):
        return age
    born = _date(tags, "PatientBirthDate")
    if born is None or date is None or not _LAST_PLACEHOLDER_BIRTH < born <= date:
        return ""
    months = 12 * (date.year - born.year) + date.month - born.month - (date.day < born.day)
    return attributes.age(f"{months // 12}Y" if months >= 24 else f"{months} months")


def _why_unsuitable(tags: Dataset) -> str:
    """Any reason but being a screen capture. It quotes only terms of the standard."""
    modality, sop_class = text_of(tags, "Modality").upper(), sop_class_of(tags)
    if modality not in (*_RADIOGRAPHY, *_VAGUE_MODALITIES):
        return f"its modality is {modality if modality in _OTHER_MODALITIES else 'another'}, not radiography"
    if sop_class.type == "SOP Class" and sop_class not in _RADIOGRAPH_CLASSES and not _is_secondary(tags):
        return f"it is not a radiograph ({sop_class.name})"
    intent = words_of(tags, "PresentationIntentType")
    if sop_class == uid.DigitalXRayImageStorageForProcessing or "PROCESSING" in intent:
        return "it is a raw image (FOR PROCESSING), not one made for reading"
    if _is_quality_control(tags):
        return "it is a quality-control image or shows a phantom"
    if _shows_another_part(tags):
        return "it shows a body part other than the chest"
    if has_drawn_overlay(tags):
        return "it has an overlay, which may mark a finding"
    if text_of(tags, "BurnedInAnnotation").upper() == "YES":
        return "it has burned-in annotation"
    if _MARKED_UP.search(words_of(tags, "ImageType", "SeriesDescription", "DerivationDescription")):
        return "it is described as annotated, a report or the output of detection software"
    return ""


def _is_quality_control(tags: Dataset) -> bool:
    region = first_item(tags, "AnatomicRegionSequence")
    described = words_of(tags, "BodyPartExamined", "ImageType", "SeriesDescription")
    return bool(
        {"YES", "BOTH"} & set(words_of(tags, "QualityControlImage", "QualityControlSubject").split())
        or text_of(region, "CodeValue") in _PHANTOM_CODES
        or _PHANTOM.search(f"{described} {words_of(region, 'CodeMeaning')}")
    )


def _shows_another_part(tags: Dataset) -> bool:
    part, region = _body_part(tags), text_of(first_item(tags, "AnatomicRegionSequence"), "CodeMeaning")
    names = (part, region) if part or region else (text_of(tags, "SeriesDescription"),)
    return not body_parts.is_chest(part) and any(map(body_parts.is_other_than_chest, names))


def _body_part(tags: Dataset) -> str:
    """The tag may hold only ASCII, so pydicom takes it for Latin-1 whatever the device wrote."""
    text = text_of(tags, "BodyPartExamined")
    with suppress(UnicodeError, LookupError):
        content = text.encode("latin-1")
        with suppress(UnicodeError):
            if b"\x1b" not in content:  # an escape switches to another character set
                return content.decode()
        return decode_bytes(content, convert_encodings(values_of(tags, "SpecificCharacterSet")), set())
    return text


def _is_secondary(tags: Dataset) -> bool:
    return "Secondary Capture" in sop_class_of(tags).name


def _is_screen_capture(tags: Dataset) -> bool:
    if _SCREEN.search(words_of(tags, "ImageType", "SeriesDescription", "DerivationDescription")):
        return True
    # Public sets such as RSNA's, and digitised films, wrap plain radiographs as secondary captures.
    plain_radiograph = (
        text_of(tags, "Modality").upper() in _RADIOGRAPHY
        and number_of(tags, "SamplesPerPixel") == 1
        and (
            text_of(tags, "ConversionType") == "DF"
            or (view_of(tags) != "" and not {"DERIVED", "SECONDARY"} & set(words_of(tags, "ImageType").split()))
        )
    )
    return _is_secondary(tags) and not plain_radiograph
