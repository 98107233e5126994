"""A model's results as DICOM objects, which a PACS files under the examination that they are about."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
import pandas as pd
from highdicom import sr
from PIL import Image
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes

from cxr.files import replacing, value_digest
from cxr.imaging.decoding import UnreadableImage, reading
from cxr.imaging.dicom.header import MAKER_OF_RESULTS
from cxr.imaging.dicom.tags import read_tags, sop_class_of, text_of
from cxr.imaging.reader import kind_of
from cxr.labels.folders import RESULT_ENDING
from cxr.model.overlays import NOT_FOR_DIAGNOSIS
from cxr.model.predictor import Model

OVERLAY_SERIES, REPORT_SERIES = 9901, 9902  # so that a viewer lists them last
OWN_CODES = "99CXR"
# Only these pass from a source to its results. A PACS files an object by them.
_UIDS = ["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"]
_FILED_BY = ["PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate"]
_FILED_BY += ["StudyTime", "ReferringPhysicianName"]
_IF_PRESENT = ["IssuerOfPatientID", "StudyDescription"]


def source_of(path: Path) -> Dataset:
    with reading(str(path)), path.open("rb") as file:
        if kind_of(path) != "dicom":
            raise UnreadableImage("it is not DICOM")
        tags, source = read_tags(file)[0], Dataset()
        if absent := [keyword for keyword in _UIDS if not text_of(tags, keyword)]:
            raise UnreadableImage(f"it has no {absent[0]}")
        source.SpecificCharacterSet, source.SOPClassUID = "ISO_IR 192", sop_class_of(tags)
        for keyword in (*_UIDS, *_FILED_BY, *(own for own in _IF_PRESENT if own in tags)):
            setattr(source, keyword, text_of(tags, keyword))
    return source


def write_capture(model: Model, source: Dataset, finding: str, picture: Image.Image, folder: Path) -> None:
    with _quietly():
        capture = highdicom.sc.SCImage(
            np.asarray(picture),
            photometric_interpretation="RGB",
            bits_allocated=8,
            coordinate_system="PATIENT",
            patient_orientation=("L", "F"),
            study_instance_uid=source.StudyInstanceUID,
            series_number=OVERLAY_SERIES,
            instance_number=1 + model.spec.finding_names.index(finding),
            **_identity(model, "overlay", [source], finding),
        )
        capture.Modality, capture.ConversionType, capture.BodyPartExamined = "OT", "WSD", "CHEST"
        capture.BurnedInAnnotation, capture.ImageComments = "YES", NOT_FOR_DIAGNOSIS
        capture.DerivationDescription = f"Evidence for {finding}. {NOT_FOR_DIAGNOSIS}"
        reference = Dataset()
        reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = source.SOPClassUID, source.SOPInstanceUID
        capture.SourceImageSequence = [reference]
        _save(capture, source, folder)


def write_report(model: Model, images: Sequence[tuple[Dataset, pd.DataFrame]], folder: Path) -> None:
    """One for an examination, as a measurement report (TID 1500). Each of its `images` has its rows of scores."""
    sources = [source for source, _ in images]
    with _quietly():
        device = sr.DeviceObserverIdentifyingAttributes(_uid(model.digest), f"cxr-{model.spec.task}", MAKER_OF_RESULTS)
        report = sr.MeasurementReport(
            sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
            procedure_reported=sr.CodedConcept("399208008", "SCT", "Plain chest X-ray"),
            imaging_measurements=[_group(model, *image) for image in images],
        )
        calls = "; ".join(call or "no call, so a reader must decide" for call in images[0][1]["exam_prediction"])
        phantoms = " The model was trained on synthetic phantoms." * model.spec.synthetic
        summary = [
            _text(codes.DCM.Comment, NOT_FOR_DIAGNOSIS + phantoms),
            _text(_code("EXAM", "AI call for the examination"), calls),
        ]
        heading = sr.CodedConcept("C0034375", "UMLS", "Qualitative Evaluations")
        evaluations = sr.ContainerContentItem(heading, relationship_type="CONTAINS")
        evaluations.ContentSequence = sr.ContentSequence(summary)
        report[0].ContentSequence.append(evaluations)
        document = sr.ComprehensiveSR(
            list(map(_without_patient, sources)),
            report[0],
            series_number=REPORT_SERIES,
            instance_number=1,
            is_complete=True,
            **_identity(
                model,
                "report",
                sources,
                value_digest(
                    sorted(own.drop(columns=["path", "probability"]).to_csv(index=False) for _, own in images)
                ),
            ),
        )
        classes = {source.SOPInstanceUID: source.SOPClassUID for source in sources}
        for series in document.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence:
            for image in series.ReferencedSOPSequence:
                image.ReferencedSOPClassUID = classes[image.ReferencedSOPInstanceUID]
        _save(document, sources[0], folder)


def _without_patient(source: Dataset) -> Dataset:
    """highdicom would refuse a maker's own class, or a sex or date that is not standard. Both are put back."""
    blank = Dataset({element.tag: element for element in source if element.keyword not in _FILED_BY})
    for keyword in _FILED_BY:
        setattr(blank, keyword, None)
    blank.add_new("SOPClassUID", "UI", uid.ComputedRadiographyImageStorage)
    return blank


def _group(model: Model, source: Dataset, scores: pd.DataFrame) -> Any:
    scored = [(point, row) for point, row in zip(model.spec.findings, scores.itertuples(), strict=True)]
    measurements = [
        sr.Measurement(_code(f"{code}{number}", f"{name} for {point.finding}"), round(value, 6), codes.UCUM.NoUnits)
        for number, (point, row) in enumerate(scored, start=1)
        for code, name, value in (("SCORE", "AI score", row.probability), ("CUT", "Threshold", point.threshold))
        if row.status == "ok"
    ]
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(_uid(model.digest, source.SOPInstanceUID), "AI result"),
        algorithm_id=sr.AlgorithmIdentification(f"cxr-{model.spec.task}", model.version),
        measurements=measurements or None,
        source_images=[sr.SourceImageForMeasurementGroup(source.SOPClassUID, source.SOPInstanceUID)],
    )
    said = dict.fromkeys(row.prediction or row.status for _, row in scored)
    group[0].ContentSequence.append(_text(_code("CALL", "AI call for the image"), "; ".join(said)))
    return group


def _code(value: str, meaning: str) -> Any:
    return sr.CodedConcept(value, OWN_CODES, meaning[:64])


def _text(name: Any, text: str) -> Any:
    return sr.TextContentItem(name, text, relationship_type="CONTAINS")


def _uid(*parts: str) -> uid.UID:
    """The same for the same model and images, so that a PACS that is sent them twice keeps one copy."""
    return uid.UID(f"2.25.{int(value_digest(parts)[:32], 16)}")


def _identity(model: Model, kind: str, sources: Sequence[Dataset], content: str) -> dict[str, Any]:
    """A report that says something else is another object, or a PACS would keep the old one."""
    series = [model.digest, model.version, kind, sources[0].StudyInstanceUID, str(sources[0].PatientID)]
    return {
        "series_instance_uid": _uid(*series),
        "sop_instance_uid": _uid(*series, content, *sorted(source.SOPInstanceUID for source in sources)),
        "series_description": f"AI {kind}, not for diagnosis (cxr version {model.version})",
        "manufacturer": MAKER_OF_RESULTS,
        "manufacturer_model_name": f"cxr-{model.spec.task}",
        "software_versions": [version("cxr"), f"model {model.version}"],
        "specific_character_set": "ISO_IR 192",
    }


def _save(result: Dataset, source: Dataset, folder: Path) -> None:
    for keyword in (own for own in (*_FILED_BY, *_IF_PRESENT) if own in source):
        result[keyword] = source[keyword]
    scheme = Dataset()
    scheme.CodingSchemeDesignator, scheme.CodingSchemeName = OWN_CODES, "The results of cxr"
    result.CodingSchemeIdentificationSequence = [scheme]
    with replacing(folder / f"{result.Modality}.{result.SOPInstanceUID}{RESULT_ENDING}") as draft:
        result.save_as(draft, enforce_file_format=True)


@contextmanager
def _quietly() -> Iterator[None]:
    """Their warnings quote a patient's name."""
    with warnings.catch_warnings(action="ignore"):
        yield
