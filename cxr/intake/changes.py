"""Adding images and correcting labels, each as one new version of the data."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cxr.cohort.description import describe_images
from cxr.errors import CxrError
from cxr.files import timestamp
from cxr.intake.batch import Imported, import_batch
from cxr.intake.labelling import apply_labels, by_line, no_match, record_unmatched, refuse_relabelling
from cxr.intake.recovery import recover
from cxr.intake.sources import as_folder
from cxr.intake.undo import undone_if_cut_short
from cxr.journal.withdrawals import current_records
from cxr.labels.spelling import comparable
from cxr.labels.tables.join import join
from cxr.labels.tables.label_table import LabelTable, read_label_table
from cxr.labels.task import Task
from cxr.reports.banner import DATA_CHANGED, set_banner
from cxr.services.dvc import pipeline
from cxr.services.dvc import repo as dvc_repo
from cxr.services.dvc.files import data_version
from cxr.study import Study, artifacts


@dataclass(frozen=True)
class Corrected:
    table: LabelTable
    changes: pd.DataFrame
    without_image: list[str]


@contextmanager
def changing_data(study: Study) -> Iterator[None]:
    """Refuses to build on data that is not all there, as in a clone before `dvc pull`."""
    with study.exclusively():
        recover(study)
        study.require_room()
        pipeline.require_data(study, pipeline.changed(study))
        yield


@contextmanager
def new_data_version(study: Study) -> Iterator[None]:
    with changing_data(study):
        before = data_version(study)
        with undone_if_cut_short(study):
            yield
            dvc_repo.add(study, study.raw)
        for page in artifacts.REVIEWS.at(study).glob("*.html") if data_version(study) != before else ():
            set_banner(page, DATA_CHANGED, keep=True)


def add_images(study: Study, source: Path, table: Path | None = None, external: str | None = None) -> Imported:
    with new_data_version(study), as_folder(source, study) as folder:
        return import_batch(study, folder, [table] if table else [], external)


def correct_labels(
    study: Study, path: Path, dry_run: bool = False, may_relabel: bool = True, by: str = "", reason: str = ""
) -> Corrected:
    task = Task(study.settings.task)
    table = read_label_table(path, study.settings.data, task, correction=True, replaces=may_relabel)
    with new_data_version(study):
        records = current_records(study)
        if records.images.empty:
            raise CxrError("The study has no images to label. Add them: cxr data add FOLDER --labels TABLE")
        joined = join(table, records.images, task, describe_images(records, study.settings)["patient_id"])
        # A correction makes no file missing. It only updates or strikes off rows that were unmatched before.
        waiting = {comparable(key) for key in records.unmatched["key"]}
        was_unmatched = joined.unmatched.loc[[comparable(key) in waiting for key in joined.unmatched["key"]]]
        if joined.labels.empty and was_unmatched.empty:
            raise no_match(table, records.images)
        if (unedited := table.rows["is_unedited"]).any():  # such a row must not undo a later correction
            edited = join(replace(table, rows=table.rows[~unedited]), records.images, task, [])
            joined = replace(joined, labels=edited.labels)
        labels = joined.labels.assign(path=records.images.loc[joined.labels.index, "path"])
        signature = {"by": by.strip() or getpass.getuser(), "account": getpass.getuser(), "reason": reason.strip()}
        changes = apply_labels(records, table, labels, study.settings, recorded=timestamp(), **signature)
        if not may_relabel:
            refuse_relabelling(changes, table, task)
        record_unmatched(records, table, was_unmatched)
        if not dry_run:
            records.write(study.raw)
    return Corrected(table, changes, by_line(joined.unmatched))
