"""Writes small DICOM files. Tags are given by keyword, and `None` leaves one out."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate


def write_dicom(
    path: Path,
    pixels: np.ndarray,
    *,
    syntax: str = uid.ExplicitVRLittleEndian,
    compressed: bytes | None = None,
    **tags: Any,
) -> Path:
    """A DX chest image of integer `pixels`, grey or RGB. `compressed` is their stream in `syntax`."""
    colour = pixels.ndim == 3
    bits = 8 * pixels.itemsize
    image = {
        "SOPClassUID": uid.DigitalXRayImageStorageForPresentation,
        "Modality": "DX",
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "BodyPartExamined": "CHEST",
        "ViewPosition": "PA",
        "Rows": pixels.shape[0],
        "Columns": pixels.shape[1],
        "SamplesPerPixel": 3 if colour else 1,
        "PhotometricInterpretation": "RGB" if colour else "MONOCHROME2",
        "PlanarConfiguration": 0 if colour else None,
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": (tags.get("BitsStored") or bits) - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "PixelData": encapsulate([compressed]) if compressed else pixels.tobytes(),
    }
    return _write(path, syntax, image | tags)


def write_dose_report(path: Path, **tags: Any) -> Path:
    report = {"SOPClassUID": uid.XRayRadiationDoseSRStorage, "Modality": "SR", "ValueType": "CONTAINER"}
    return _write(path, uid.ExplicitVRLittleEndian, report | tags)


def _write(path: Path, syntax: str, tags: dict[str, Any]) -> Path:
    common = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPInstanceUID": uid.generate_uid(entropy_srcs=[str(path), "instance"]),
        "SeriesInstanceUID": uid.generate_uid(entropy_srcs=[str(path), "series"]),
        "StudyInstanceUID": uid.generate_uid(entropy_srcs=[str(path), "study"]),
        "PatientName": "Invented^Person",
        "PatientID": "P0001",
        "StudyDate": "20240315",
    }
    dataset = Dataset()
    for keyword, value in (common | tags).items():
        if value is not None:
            setattr(dataset, keyword, value)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.UID(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path
