"""Scoring files and folders into a table, a few at a time, so that memory does not grow with their number."""

import itertools
import os
from collections import Counter
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from cxr.errors import CxrError
from cxr.files import csv_text, list_files
from cxr.imaging.decoding import UnreadableImage
from cxr.labels.folders import why_never_an_image
from cxr.model.overlays import write_overlays
from cxr.model.predictor import BATCH, Model
from cxr.process.progress import logger


def files_to_score(paths: list[Path], table: Path | None) -> tuple[list[str], Counter[str]]:
    """Also counts why files in folders were passed over. A file that was named is always tried."""
    if not any(path.exists() for path in paths):
        raise CxrError(f"{paths[0]} does not exist. Check the path.")
    files, skipped = [], Counter[str]()
    for path in paths:
        if not path.is_dir():
            files.append(str(path))
            continue
        for file in list_files(path, with_closed=True):
            if reason := why_never_an_image(file.relative_to(path).as_posix()):
                skipped[reason] += 1
            elif table and file.name == table.name and file.resolve() == table.resolve():
                skipped["the table being written"] += 1
            elif os.path.exists(file) and file.is_fifo():  # noqa: PTH110  (Path.exists raises in a closed folder)
                skipped["a pipe"] += 1
            else:
                files.append(str(file))
    if not files:
        raise CxrError(f"{paths[0]} holds no file that could be an image. Check the path.")
    return files, skipped


def score_files(model: Model, files: list[str], table: TextIO, overlays: Path | None) -> dict[str, int]:
    """Overlays keep the files' own folders, below the one that holds them all. Returns a count of each outcome."""
    top = os.path.commonpath({os.path.dirname(os.path.abspath(file)) for file in files})  # noqa: PTH100, PTH120
    counts = Counter({"scored": 0})
    batches = model.predict_in_batches(tqdm(files, "scoring", leave=False, delay=2, disable=None))
    for scores, start in zip(batches, itertools.count(0, BATCH), strict=False):
        chunk = files[start : start + BATCH]
        table.write(csv_text(scores, header=start == 0))
        statuses = scores["status"][:: len(model.spec.findings)]
        counts.update(status.partition(":")[0] for status in statuses.replace("ok", "scored"))
        for file in itertools.compress(chunk, statuses == "ok") if overlays else ():
            try:
                write_overlays(model, Path(file), Path(str(overlays), os.path.relpath(file, top)))
            except (OSError, UnreadableImage) as error:
                counts["without their overlay"] += 1
                logger.warning(f"no overlay of {file}: {error}")
    return dict(counts)
