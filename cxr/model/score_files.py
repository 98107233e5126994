"""Scoring files into a table, with their overlays and their results as DICOM."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from cxr.errors import CxrError
from cxr.imaging.decoding import UnreadableImage
from cxr.model.overlays import captioned_overlays, save_overlay
from cxr.model.predictor import Model
from cxr.process.progress import logger


def score_files(
    model: Model, files: list[str], overlays: Path | None, dicom: Path | None
) -> tuple[pd.DataFrame, Counter[str]]:
    """Overlays keep the files' own folders, below the one that holds them all. Also counts each outcome."""
    scores, each = model.scores_of(tqdm(files, "scoring", leave=False, delay=2, disable=None)), len(model.spec.findings)
    counts = Counter({"scored": 0})
    counts.update(status.partition(":")[0] for status in scores["status"][::each].replace("ok", "scored"))
    if overlays or dicom:
        rows = (scores[start : start + each] for start in range(0, len(scores), each))
        counts.update(_write_results(model, dict(zip(files, rows, strict=True)), overlays, dicom))
    return scores, counts


def _write_results(
    model: Model, scored: dict[str, pd.DataFrame], overlays: Path | None, dicom: Path | None
) -> Iterator[str]:
    """Yields what there is to count."""
    top = os.path.commonpath({os.path.dirname(os.path.abspath(file)) for file in scored})  # noqa: PTH100, PTH120
    examinations: dict[tuple[str, str], dict[str, tuple[Any, pd.DataFrame]]] = defaultdict(dict)
    if dicom:
        from cxr.model import dicom_results  # highdicom is slow to import

    for file, rows in tqdm(scored.items(), "drawing", leave=False, delay=2, disable=None):
        first, source = rows.iloc[0], None
        try:
            if dicom and first.get("instance_uid") and "not an image" not in first["status"]:
                source = dicom_results.source_of(Path(file))
                examinations[source.StudyInstanceUID, source.PatientID][source.SOPInstanceUID] = source, rows
            elif dicom and first["status"] == "ok":
                yield "without a DICOM result, since they name no examination"
        except (OSError, CxrError) as error:
            yield "without a DICOM result, since they name no examination"
            logger.warning(f"no DICOM result for {file}: {error}")
        try:
            is_wanted = first["status"] == "ok" and (overlays or source is not None)
            for finding, picture in captioned_overlays(model, model.read(file), rows) if is_wanted else ():
                if overlays:
                    save_overlay(
                        picture, overlays / os.path.relpath(file, top), finding if model.spec.has_several else None
                    )
                if dicom and source is not None:
                    dicom_results.write_capture(model, source, finding, picture, dicom)
        except (OSError, UnreadableImage) as error:
            yield "without their overlay"
            logger.warning(f"no overlay of {file}: {error}")
    for images in examinations.values() if dicom else ():
        assert dicom
        dicom_results.write_report(model, list(images.values()), dicom)
        yield "examinations reported as DICOM"
