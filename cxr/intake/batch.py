"""Bringing one batch of files into `data/raw`. Everything is checked before anything is written."""

import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import pandas as pd
from tqdm import tqdm

from cxr.data.classes import Classes
from cxr.data.identity import comparable
from cxr.data.label_join import join
from cxr.data.label_table import LabelTable, is_public_table, read_label_table
from cxr.data.manifest import describe_images
from cxr.data.records import Records
from cxr.errors import CxrError
from cxr.files import timestamp
from cxr.intake.labelling import apply_labels, record_unmatched
from cxr.intake.sources import list_files, survey
from cxr.intake.withdrawn import are_withdrawn, withdrawn_patients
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


def import_batch(study: Study, folder: Path, table: Path | None, external: str | None) -> Imported:
    if external is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", external):
        raise CxrError(
            f"--external is {external!r}, but may hold only up to 40 letters, digits, dashes and underscores."
        )
    records, classes, when = Records.read(study.raw), Classes(study.settings.task), timestamp()
    files = list_files(folder, study)
    table_files = [table] if table else [file for file in files if is_public_table(file)]
    result = Imported([read_label_table(file, study.settings.data, classes) for file in table_files])
    found = survey(folder, files)
    if (found["skipped"] != "").all():
        raise CxrError(
            f"None of the {len(found):,} files there is a PNG, JPEG, TIFF, BMP, WebP or DICOM image. Check the path."
        )

    taken = {*records.catalog["batch"], *(path.name for path in study.raw.glob("batch-*"))}
    batch = f"batch-{1 + max((int(name[6:]) for name in taken if name[6:].isdecimal()), default=0):04}"
    found = found.assign(path=f"{RAW}/{batch}/" + found["source"], batch=batch, added=when, external=external or "")
    if external:
        found["given_split"] = ""
    images = found[found["skipped"] == ""]
    _refuse_mixing(pd.concat([records.images, images]))

    known_patients = describe_images(records, study.settings)["patient"]
    joins = [join(table, images, classes, known_patients) for table in result.tables]
    if joins and not any(len(joined.labels) for joined in joins):
        first = result.tables[0]
        raise CxrError(
            f"No row of {first.name} matches an image. Its column {first.headings[first.key_kind]!r} begins with "
            f"{first.rows['key'].iloc[0]!r}, and the first image is {images['source'].iloc[0]}. "
            "Check the table, and data.columns in params.yaml."
        )
    home = _homes(records.images, images, classes, by_table=bool(joins))
    is_new = home == images["path"]
    result.known = int((~is_new).sum())
    # With a table, a folder's name labels nothing.
    records.append("catalog", images[is_new].assign(folders="") if joins else images[is_new])
    for label_table, joined in zip(result.tables, joins, strict=True):
        changes = apply_labels(records, joined.labels.assign(path=home), study.settings, label_table.name, when)
        _refuse_relabelling(changes, label_table, classes)
        result.newly_labelled += int((~changes["path"].isin(images.loc[is_new, "path"])).sum())

    new = images[is_new]
    described = describe_images(records, study.settings).set_index("path").loc[new["path"]].reset_index()
    barred = are_withdrawn(study, records, described.assign(file=new["file"].to_numpy()), known_patients).to_numpy()
    records.forget(set(new.loc[barred, "path"]))
    result.added, result.withdrawn = described[~barred], int(barred.sum())
    for label_table, joined in zip(result.tables, joins, strict=True):
        unmatched = joined.unmatched[~withdrawn_patients(study, records, joined.unmatched["patient"], known_patients)]
        record_unmatched(records, label_table, unmatched)
        result.without_image += [f"line {line}: {key}" for line, key in unmatched[["line", "key"]].to_numpy()]
    named = {image for joined in joins for image in joined.labels.index}
    result.without_row = [
        source for image, source in new.loc[~barred, "source"].items() if joins and image not in named
    ]

    skipped = found[found["skipped"] != ""]
    result.skipped = skipped["skipped"].value_counts().to_dict()
    if len(result.added):
        repeats = images[~is_new & home.isin(result.added["path"])].assign(
            skipped="the same file is elsewhere in this batch"
        )
        records.append("catalog", pd.concat([skipped, repeats])[["path", "source", "batch", "added", "skipped"]])
        _copy(new[~barred], study, batch)
    records.write(study.raw)
    return result


def _refuse_mixing(images: pd.DataFrame) -> None:
    if images["synthetic"].nunique() > 1:
        raise CxrError(
            "Synthetic phantoms and other images never share a study. Make another one: cxr init DIR --preset NAME"
        )


def _homes(known: pd.DataFrame, images: pd.DataFrame, classes: Classes, by_table: bool) -> pd.Series:
    """Where each image is or will be in the study. It is there already if name, content and role are the same.

    The same picture under another name, class or split is a new file, so that the audit sees the duplicate.
    """
    paths: dict[tuple[object, ...], str] = {}
    homes = []
    for image in pd.concat([known, images]).itertuples():
        folder_classes = frozenset(
            classes.of(name, catch_all=False) for name in PurePosixPath(image.source).parent.parts
        ) - {None}
        name = comparable(PurePosixPath(image.source).name)
        identity = (
            image.sha256,
            name,
            image.external,
            image.given_split == "test",
            None if by_table else folder_classes,
        )
        homes.append(paths.setdefault(identity, image.path))
    return pd.Series(homes[len(known) :], index=images.index)


def _refuse_relabelling(changes: pd.DataFrame, table: LabelTable, classes: Classes) -> None:
    for path, before, after in changes.loc[changes["field"] == "label", ["path", "before", "after"]].to_numpy():
        if classes.of(before) not in (None, classes.of(after)):
            raise CxrError(
                f"{table.name} labels {path} {after!r}, but the study has {before!r}. "
                "Adding never changes a label. To correct labels: cxr data labels TABLE"
            )


def _copy(images: pd.DataFrame, study: Study, batch: str) -> None:
    """The batch appears whole or not at all."""
    study.raw.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=study.raw.parent, prefix=".incoming-") as scratch:
        for file, source in tqdm(images[["file", "source"]].to_numpy(), "copying", leave=False, disable=None):
            target = Path(scratch, batch, source)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
        Path(scratch, batch).rename(study.raw / batch)
