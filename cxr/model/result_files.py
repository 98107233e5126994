"""The overlays and the DICOM results of scored files."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from cxr.guard.refusals import LATERAL, REFUSALS
from cxr.imaging.decoding import UnreadableImage
from cxr.model.overlays import captioned_overlays, save_overlay
from cxr.model.predictor import Model, status_of
from cxr.process.progress import logger

NO_RESULT = "without a DICOM result"


def write_results(
    model: Model, files: list[str], scores: pd.DataFrame, overlays: Path | None, dicom: Path | None
) -> Iterator[str]:
    """Overlays keep the files' own folders, below the one that holds them all. Yields each outcome to count."""
    top = os.path.commonpath({os.path.dirname(os.path.abspath(file)) for file in files})  # noqa: PTH100, PTH120
    each, examinations = len(model.spec.findings), defaultdict[tuple[str, str], dict[str, Any]](dict)
    if dicom:
        from cxr.model import dicom_results  # highdicom is slow to import

    for number, file in enumerate(tqdm(files, "drawing", leave=False, delay=2, disable=None)):
        rows, source = scores[number * each : (number + 1) * each], None
        status = rows["status"].iloc[0]
        if dicom and _is_chest(status):
            try:
                source = dicom_results.source_of(Path(file))
                examinations[source.StudyInstanceUID, str(source.PatientID)][source.SOPInstanceUID] = source, rows
            except UnreadableImage as error:
                yield f"{NO_RESULT} ({error.cause})"
        try:
            is_drawn = status == "ok" and (overlays or source is not None)
            for finding, picture in captioned_overlays(model, model.read(file), rows) if is_drawn else ():
                if overlays:
                    save_overlay(picture, overlays / os.path.relpath(file, top), finding * model.spec.has_several)
                if dicom and source is not None:
                    dicom_results.write_capture(model, source, finding, picture, dicom)
        except (OSError, ValueError, UnreadableImage) as error:
            yield "without their overlay"
            logger.warning(f"no overlay of {file}: {error}")

    for images in examinations.values():
        assert dicom
        try:
            dicom_results.write_report(model, list(images.values()), dicom)
            yield "examinations reported as DICOM"
        except (ValueError, TypeError, KeyError) as error:  # highdicom's, for tags that break the standard
            yield f"examinations {NO_RESULT}"
            logger.warning(f"no report on {next(iter(images.values()))[1]['path'].iloc[0]}: {error}")


def _is_chest(status: str) -> bool:
    """Or may be one. A CT, a knee or a lateral view gets no report."""
    by_the_guard = map(status_of, REFUSALS[:LATERAL])
    return status in by_the_guard or (status.startswith("unreadable") and "not an image" not in status)
