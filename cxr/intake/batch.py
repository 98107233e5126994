"""Bringing one batch of files into `data/raw`. Everything is checked before anything is written."""

import getpass
import re
import shutil
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from tqdm import tqdm

from cxr.cohort.description import describe_images, patients_of
from cxr.cohort.records import Records
from cxr.cohort.redaction import without_names
from cxr.cohort.withdrawn import Withdrawn
from cxr.errors import CxrError
from cxr.files import list_files, timestamp
from cxr.intake import labelling
from cxr.intake.sources import survey
from cxr.journal.withdrawals import current_records
from cxr.labels.spelling import comparable
from cxr.labels.tables.join import Join, join
from cxr.labels.tables.label_table import LabelTable
from cxr.labels.tables.sheets import is_sheet
from cxr.labels.task import Task
from cxr.settings import Settings
from cxr.study import RAW, Study


@dataclass
class Imported:
    """`added` describes the new images. `without_row` and `without_image` are what the tables did not match."""

    tables: list[LabelTable]
    added: pd.DataFrame = field(default_factory=pd.DataFrame)
    known: int = 0
    newly_labelled: int = 0
    withdrawn: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    without_row: list[str] = field(default_factory=list)
    without_image: list[str] = field(default_factory=list)


def import_batch(
    study: Study, folder: Path, table_files: list[Path], external: str | None = None, part: list[Path] | None = None
) -> Imported:
    """With `part`, only those of the folder's files make the batch."""
    if external is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", external):
        raise CxrError(f"--external is {external!r}, but may hold only up to 40 letters, digits, - and _.")
    settings, records, when = study.settings, current_records(study), timestamp()
    task, files = Task(settings.task), part or list_files(folder, study.root)
    tables = labelling.read_tables(table_files, files, settings)
    has_labels = labelling.replace_folders(tables)

    batch, found = _next_batch(study, records), survey(folder, files, is_part=bool(part))
    found = found.assign(path=f"{RAW}/{batch}/" + found["source"], batch=batch, added=when, external=external or "")
    images = found[found["skipped"] == ""]
    _refuse_unusable(found, images, records, task, has_table=bool(tables))
    earlier = describe_images(records, settings).query("external == @external", local_dict={"external": external or ""})
    joins = _joined(tables, images, task, earlier)
    if external:
        images = images.assign(given_split="")
    if has_labels:
        images = images.assign(folders="")

    home = _homes(records.images, images, settings, joins, has_labels)
    new = images[home == images["path"]]
    result = Imported(tables, known=len(images) - len(new))
    records.append("catalog", new)
    withdrawn = Withdrawn(records.withdrawn["fingerprint"], study.key, staying=earlier["patient_id"])
    for table, joined in zip(tables, joins, strict=True):
        older = labelling.settle_earlier_rows(table, joined.unmatched, records, earlier, task)
        labels = pd.concat([joined.labels.assign(path=home.loc[joined.labels.index]), older.labels])
        origin = {"recorded": when, "batch": batch, "account": getpass.getuser()}
        changes = labelling.apply_labels(records, table, labels, settings, **origin)
        labelling.refuse_relabelling(changes, table, task)
        result.newly_labelled += len(set(changes["path"]) - set(new["path"]))
        unmatched = older.unmatched[~withdrawn.rows(older.unmatched.assign(key_kind=table.key_kind), settings.data)]
        labelling.record_unmatched(records, table, unmatched, batch)
        result.without_image += labelling.by_line(unmatched)

    described = describe_images(records, settings).set_index("path").loc[new["path"]].reset_index().set_axis(new.index)
    barred = withdrawn.images(described, list(new["file"]))
    records.forget(set(new.loc[barred, "path"]))
    result.added, result.withdrawn = described[~barred], int(barred.sum())
    if tables:
        named = {image for joined in joins for image in joined.labels.index}
        named |= set() if has_labels else set(result.added.query("label_text != ''").index)
        result.without_row = [source for image, source in result.added["source"].items() if image not in named]

    skipped = found[(found["skipped"] != "") & ~withdrawn.patients(patients_of(found, settings.data), found["issuer"])]
    result.skipped = skipped["skipped"].value_counts().to_dict()
    if len(result.added):
        repeats = images[(home != images["path"]) & home.isin(result.added["path"])]
        not_copied = pd.concat([skipped, repeats.assign(skipped="the same file is elsewhere in this batch")])
        if result.withdrawn:
            not_copied = without_names(not_copied, not_copied.index[patients_of(not_copied, settings.data) == ""])
        records.append("catalog", not_copied[["path", "source", "batch", "added", "patient", "issuer", "skipped"]])
        _copy(new[~barred], study, batch)
    records.write(study.raw)
    return result


def _next_batch(study: Study, records: Records) -> str:
    taken = {records.last_batch, *(path.name for path in study.raw.glob("batch-*"))}
    return f"batch-{1 + max((int(name[6:]) for name in taken if name[6:].isdecimal()), default=0):04}"


def _refuse_unusable(found: pd.DataFrame, images: pd.DataFrame, records: Records, task: Task, has_table: bool) -> None:
    if images.empty:
        raise CxrError(
            f"None of the {len(found):,} files there is a PNG, JPEG, TIFF, BMP, WebP or DICOM image. Check the path."
        )
    if len({*records.images["synthetic"], *images["synthetic"]}) > 1:
        raise CxrError(
            "Synthetic phantoms and other images never share a study. Make another: cxr init DIR --preset NAME"
        )
    sheets = [name for name in found["source"] if is_sheet(PurePosixPath(name))]
    folder, *others = set(images["folders"])
    if sheets and not has_table and not others and task.class_of(folder, catch_all=False) is not None:
        raise CxrError(
            f"Every image would get the label {folder!r} from its folder, but {sheets[0]} lies beside them. "
            "If it holds their labels, name it with --labels. If not, move it away."
        )


def _joined(tables: list[LabelTable], images: pd.DataFrame, task: Task, earlier: pd.DataFrame) -> list[Join]:
    # A public set's ids are its own, so the study's say nothing about their leading zeros.
    joins = [join(table, images, task, [] if table.layout else earlier["patient_id"]) for table in tables]
    if joins and not any(len(joined.labels) for joined in joins):
        raise labelling.no_match(tables[0], images)
    return joins


def _homes(
    known: pd.DataFrame, images: pd.DataFrame, settings: Settings, joins: list[Join], has_labels: bool
) -> pd.Series:
    """Where each image is or will be in the study. It is there already if name, content and role are the same.

    The same picture under another name, class, patient or split is a new file, so that the audit sees the duplicate.
    """
    task = Task(settings.task)
    classes_of, no_class = cache(partial(task.classes_of, catch_all=False)), (None,) * len(task.findings)
    known, images = (rows.assign(patient=patients_of(rows, settings.data)) for rows in (known, images))

    def identity(image: Any) -> tuple[object, ...]:
        source = PurePosixPath(image.source)
        by_folder = None if has_labels else frozenset(map(classes_of, source.parent.parts)) - {no_class}
        # An export names the same DICOM instance anew each time.
        name = image.instance_uid or comparable(source.name)
        return image.sha256, name, comparable(image.patient), image.external, image.given_split == "test", by_folder

    stored: dict[tuple[object, ...], dict[str, str]] = defaultdict(dict)
    for image in known.itertuples():
        stored[identity(image)][image.source] = image.path
    rows = {image: row for joined in joins for image, row in joined.labels.to_dict("index").items()}
    said = {image: (row["label"], row["patient"]) for image, row in rows.items()}
    coming: dict[tuple[object, ...], str] = {}
    homes = []
    for image in images.itertuples():
        if paths := stored.get(identity(image)):
            homes.append(paths.get(image.source, min(paths.values())))
        else:
            homes.append(coming.setdefault((identity(image), said.get(image.Index)), image.path))
    return pd.Series(homes, index=images.index)


def _copy(images: pd.DataFrame, study: Study, batch: str) -> None:
    """The batch appears whole or not at all."""
    study.require_room(2 * sum(file.stat().st_size for file in images["file"]))  # once more for DVC's cache
    study.raw.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=study.raw.parent, prefix=".incoming-") as scratch:
        for file, source in tqdm(images[["file", "source"]].to_numpy(), "copying", leave=False, disable=None):
            target = Path(scratch, batch, source)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
        Path(scratch, batch).rename(study.raw / batch)
