"""Decode each new file once, and write the manifest."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from cxr.cohort.manifest import RADIOGRAPHS, build_manifest
from cxr.cohort.records import Records
from cxr.errors import CxrError
from cxr.files import file_digest
from cxr.imaging.pixel_store import PixelStore
from cxr.labels.task import OWN_SUBGROUP, Task
from cxr.process.memo import memoised
from cxr.process.progress import logger
from cxr.reports.advice import findings_left_out, waiting_labels
from cxr.study import Study, artifacts


def run(study: Study) -> None:
    records = Records.read(study.raw)
    if records.catalog.empty:
        raise CxrError("The study has no images. Add some: cxr data add FOLDER")
    paths = sorted(path for path in study.raw.glob("*/**/*") if path.is_file() and path.name != ".DS_Store")
    states = [path.stat() for path in paths]
    digests = _digests(study, paths, states)
    on_disk = pd.DataFrame(
        {"sha256": digests, "bytes": [state.st_size for state in states]},
        index=[path.relative_to(study.root).as_posix() for path in paths],
    )
    decoded = PixelStore(study.pixel_cache).decode(dict(zip(digests, paths, strict=True)))
    manifest = build_manifest(records, study.settings, on_disk, decoded, study.key)
    artifacts.MANIFEST.write(study, manifest)
    logger.info(f"{(manifest['status'] == 'usable').sum():,} labelled radiographs among {len(manifest):,} files")
    task = Task(study.settings.task)
    radiographs = manifest[manifest["status"].isin(RADIOGRAPHS)]
    if waiting := waiting_labels(radiographs["label_text"], task):
        logger.info(waiting)
    if left_out := findings_left_out(radiographs, task):
        logger.warning(left_out)
    for name in study.settings.data.subgroups:
        if (manifest[OWN_SUBGROUP + name] == "").all():
            logger.warning(f"no table has given {name!r}, which data.subgroups names. Bring one: cxr data labels TABLE")


def _digests(study: Study, paths: list[Path], states: list[os.stat_result]) -> list[str]:
    """A file is read again only if it has been touched. Unlike its other times, no program can set its `ctime` back."""
    keys = [f"{own.st_dev} {own.st_ino} {own.st_size} {own.st_mtime_ns} {own.st_ctime_ns}" for own in states]
    with ThreadPoolExecutor() as readers:
        (digests,) = memoised(
            study.result_cache / "file-hashes.npz",
            keys,
            lambda new: [np.array(list(readers.map(file_digest, (paths[at] for at in new))), "S64")],
        )
    return list(map(bytes.decode, digests))
