"""Writing what a label table says into the records."""

from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath

import pandas as pd

from cxr.cohort.description import describe_images
from cxr.cohort.records import Records
from cxr.errors import CxrError
from cxr.labels.readings import in_words
from cxr.labels.spelling import comparable, without_padding
from cxr.labels.superseding import superseded, with_boxed_findings, with_more_boxes
from cxr.labels.tables.headings import is_public_table
from cxr.labels.tables.join import Join, join
from cxr.labels.tables.label_table import FIELDS, LabelTable, read_label_table
from cxr.labels.task import UNLABELLED, Task, finding_columns, own_subgroups
from cxr.settings import Settings


def read_tables(given: list[Path], files: list[Path], settings: Settings) -> list[LabelTable]:
    """Those given, or else a public set's own among `files`. Boxes come last, since they only add to other labels."""
    chosen = given or [file for file in files if is_public_table(file)]
    tables = [read_label_table(file, settings.data, Task(settings.task)) for file in chosen]
    return sorted(tables, key=lambda table: table.has_only_boxes)


def replace_folders(tables: list[LabelTable]) -> bool:
    """Whether the labels come from these tables, so that the folders' names say nothing."""
    return not all(table.has_only_boxes for table in tables)


def apply_labels(
    records: Records, table: LabelTable, labels: pd.DataFrame, settings: Settings, /, **origin: str
) -> pd.DataFrame:
    """Appends a row for each image that `labels` changes. Returns the changes: `path`, `field`, `before`, `after`.

    A blank label replaces the old one. Any other blank leaves the old value. `origin` fills the other columns.
    """
    fields = list(dict.fromkeys([*FIELDS, "boxes", *own_subgroups(records.labels), *own_subgroups(labels)]))
    labels = labels.drop_duplicates("path").set_index("path").reindex(columns=fields, fill_value="").fillna("")
    before = records.current_labels.reindex(labels.index, columns=fields, fill_value="")
    before["label"] = describe_images(records, settings).set_index("path")["label_text"].reindex(labels.index)
    merge = partial(with_boxed_findings if table.has_only_boxes else superseded, task=Task(settings.task))
    after = labels.where(labels != "", before).assign(label=list(map(merge, before["label"], labels["label"])))
    after["boxes"] = list(map(with_more_boxes, before["boxes"], labels["boxes"]))
    differs = before.map(comparable) != after.map(comparable)
    records.append("labels", after[differs.any(axis=1)].reset_index().assign(table=table.name, **origin))
    changes = [
        (path, field, before.at[path, field], after.at[path, field])
        for field in fields
        for path in labels.index[differs[field].to_numpy(bool)]
    ]
    return pd.DataFrame(changes, columns=["path", "field", "before", "after"])


def record_unmatched(records: Records, table: LabelTable, unmatched: pd.DataFrame, batch: str = "") -> None:
    """What this table says of a key replaces what earlier ones said, so a row that now matches is struck off."""
    earlier = records.unmatched
    keys = set(table.rows["key"].map(comparable))
    records.unmatched = earlier[~((earlier["key_kind"] == table.key_kind) & earlier["key"].map(comparable).isin(keys))]
    records.append("unmatched", unmatched.assign(key_kind=table.key_kind, table=table.name, batch=batch))


def settle_earlier_rows(
    table: LabelTable, rows: pd.DataFrame, records: Records, earlier: pd.DataFrame, task: Task
) -> Join:
    """A running worksheet also has rows for earlier batches. `rows` matched nothing new; labels get a `path`."""
    if table.key_kind != "file":
        joined = join(replace(table, rows=rows), records.catalog.loc[earlier.index], task, [])
        return replace(joined, labels=joined.labels.assign(path=earlier.loc[joined.labels.index, "path"]))

    # File names repeat between batches, so a row is an earlier image's only if it also says the same of it.
    said = set()
    for source, patient, *labels in earlier[["source", "patient_id", *finding_columns(earlier)]].to_numpy():
        name, value = PureWindowsPath(comparable(source)), tuple(None if own == UNLABELLED else own for own in labels)
        said |= {(form, value, who) for form in (name.name, name.stem) for who in ("", comparable(patient))}
    is_new = [
        (PureWindowsPath(comparable(key)).name, task.classes_of(label), comparable(patient)) not in said
        for key, label, patient in rows[["key", "label", "patient"]].to_numpy()
    ]
    return Join(pd.DataFrame(columns=["path", *FIELDS]), rows.loc[is_new])


def refuse_relabelling(changes: pd.DataFrame, table: LabelTable, task: Task) -> None:
    for path, field, before, after in changes.to_numpy():
        classes = (
            zip(task.classes_of(before), task.classes_of(after), strict=True) if field == "label" and before else ()
        )
        if any(old not in (None, new) for old, new in classes):
            raise CxrError(
                f"{table.name} labels {path} {in_words(after)!r}, but the study has {in_words(before)!r}. "
                "Adding never changes a label. Correct it first: cxr data labels TABLE"
            )
        if field == "patient" and without_padding(before) not in ("", without_padding(after)):
            raise CxrError(
                f"{table.name} gives {path} to the patient {after!r}, but the study has {before!r}. "
                "Adding never changes a patient. Correct it first: cxr data labels TABLE"
            )


def no_match(table: LabelTable, images: pd.DataFrame) -> CxrError:
    first_key = f" begins with {table.rows['key'].iloc[0]!r}, and" if len(table.rows) else " is empty, and"
    first_image = f"the first image is {images['source'].iloc[0]}" if len(images) else "there is no image"
    return CxrError(
        f"No row of {table.name} matches an image. Its column {table.headings[table.key_kind]!r}{first_key} "
        f"{first_image}. Check the table, and data.columns in params.yaml."
    )


def by_line(rows: pd.DataFrame) -> list[str]:
    return [f"line {line}: {key}" for line, key in rows[["line", "key"]].to_numpy()]
