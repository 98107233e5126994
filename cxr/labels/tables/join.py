"""Joining a label table's rows to images."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import pandas as pd

from cxr.errors import CxrError
from cxr.formats import BLANK
from cxr.labels.boxes import boxes_in, boxes_text
from cxr.labels.layouts import Layout
from cxr.labels.readings import WHOLE, Reading, as_label, readings_in
from cxr.labels.spelling import comparable
from cxr.labels.tables.label_table import FIELDS, LabelTable
from cxr.labels.tables.mangled_ids import refuse_changed
from cxr.labels.task import Task, own_subgroups
from cxr.labels.vocabulary import as_list, plain

Parts = tuple[str, ...]
Row = dict[str, str]


@dataclass(frozen=True)
class Join:
    """`labels` has the fields, and is indexed like the images that a row named. `unmatched` holds the other rows."""

    labels: pd.DataFrame
    unmatched: pd.DataFrame


class Keys(NamedTuple):
    """How a table names images. `rows` has `line` and `key`."""

    name: str
    key_kind: str
    rows: pd.DataFrame
    layout: Layout | None = None


def finder(table: Keys, images: pd.DataFrame) -> Callable[[Row], list[int]]:
    """A function from a row to the catalog's `images` that it names."""
    return _by_file(table, images) if table.key_kind == "file" else _by_tag(table, images)


def join(table: LabelTable, images: pd.DataFrame, task: Task, known_patients: Iterable[str]) -> Join:
    """`images` are catalog rows. A row may name many images, and an image may have a row for each finding."""
    find = finder(Keys(table.name, table.key_kind, table.rows, table.layout), images)
    dicom_patients = images["patient"].to_dict()
    refuse_changed(table.rows, "patient", [*known_patients, *dicom_patients.values()], table.name)

    matched: dict[int, list[Row]] = defaultdict(list)
    unmatched = []
    for row in table.rows.to_dict("records"):
        named = find(row) if row["key"] else []
        if not named:
            unmatched.append(row)
        for image in named:
            in_dicom = dicom_patients[image]
            if in_dicom and row["patient"] and comparable(in_dicom) != comparable(row["patient"]):
                raise CxrError(
                    f"{table.name}, line {row['line']}: the patient is {row['patient']!r}, but the DICOM file "
                    f"{images.loc[image, 'source']} says {in_dicom!r}. Correct the table or the export, "
                    "or, if that column holds no ids, set data.columns.patient to false."
                )
            matched[image].append(row)
    fields = [*FIELDS, "boxes", *own_subgroups(table.rows)]
    return Join(
        pd.DataFrame([_merged(table, rows, task) for rows in matched.values()], list(matched), fields),
        pd.DataFrame(unmatched, columns=table.rows.columns),
    )


def _merged(table: LabelTable, rows: list[Row], task: Task) -> Row:
    """One image's rows: a reading for each reader, and every box."""
    first, *others = sorted(rows, key=lambda row: not row["patient"])
    if not others:
        return first
    by_reader = defaultdict(list)
    for row in rows:
        if comparable(row["patient"]) not in ("", comparable(first["patient"])):
            raise _disagreement(table, first, row, "patient")
        by_reader[row["reader"]].append(row)
    label = as_label([_reading(table, own, task) for own in by_reader.values()])
    return first | {"label": label, "boxes": boxes_text(box for row in rows for box in boxes_in(row["boxes"]))}


def _reading(table: LabelTable, rows: list[Row], task: Task) -> Reading:
    """One reader's rows. A blank answer gives way to any other."""
    said = defaultdict(list)
    for row in rows:
        for heading, answer in readings_in(row["label"])[0].items():
            said[heading].append(row | {"label": answer})
    reading = {WHOLE: _whole_label(table, said.pop(WHOLE), task)} if WHOLE in said else {}
    for heading, own in said.items():
        first, *others = [row for row in own if row["label"] != BLANK] or own[:1]
        for row in others:
            if _meaning(heading, row, task) != _meaning(heading, first, task):
                one, other = (own | {"label": f"{heading}: {own['label']}"} for own in (first, row))
                raise _disagreement(table, one, other, "label")
        reading[heading] = first["label"]
    return reading


def _meaning(heading: str, row: Row, task: Task) -> tuple[int | None, ...]:
    return task.classes_of(as_label([{heading: row["label"]}]))


def _whole_label(table: LabelTable, rows: list[Row], task: Task) -> str:
    """Findings make a list. Other labels must agree, or the image waits."""
    by_label = {plain(row["label"]): row for row in reversed(rows)}
    labels = [row["label"] for _, row in sorted(by_label.items())]
    if len(labels) == 1:
        return labels[0]
    if not task.are_findings(labels):
        by_classes = {task.classes_of(row["label"]): row for row in by_label.values()}
        if len(by_classes) == 1 and task.class_of(labels[0]) is not None:
            return rows[0]["label"]
        # A public set's table is not the user's to correct.
        for (ours, one), (theirs, other) in itertools.combinations(by_classes.items(), 2) if not table.layout else ():
            if any({first, second} == {0, 1} for first, second in zip(ours, theirs, strict=True)):
                raise _disagreement(table, one, other, "label")
    label = "|".join(labels)
    return as_list(label) if table.layout and table.layout.lists_findings else label


def _disagreement(table: LabelTable, one: Row, other: Row, field: str) -> CxrError:
    first, second = sorted((one, other), key=lambda row: row["line"])
    readers = " If they are two readers', name the readers' column as data.columns.reader." * (field == "label")
    return CxrError(
        f"{table.name}, lines {first['line']} and {second['line']}: both name {second['key']!r}, one with the "
        f"{field} {first[field]!r} and one with {second[field]!r}. Keep the right row.{readers}"
    )


def _by_tag(table: Keys, images: pd.DataFrame) -> Callable[[Row], list[int]]:
    refuse_changed(table.rows, "key", images[table.key_kind], table.name)
    index = defaultdict(list)
    for image, value in images[table.key_kind].items():
        index[comparable(value)].append(image)
    owners = [images[column].map(comparable).to_dict() for column in ("patient", "issuer")]

    def find(row: Row) -> list[int]:
        named = index.get(comparable(row["key"]), [])
        if any(len({owner[image] for image in named} - {""}) > 1 for owner in owners):
            raise CxrError(
                f"{table.name}, line {row['line']}: {row['key']!r} names images of more than one patient. "
                "Join by study or instance UID instead, with data.columns in params.yaml."
            )
        return named

    return find


def _parts(path: str) -> Parts:
    return tuple(part for part in re.split(r"[\\/]+", comparable(path)) if part not in ("", "."))


def _by_file(table: Keys, images: pd.DataFrame) -> Callable[[Row], list[int]]:
    """A table may give the end of an image's path, with or without the extension, or a longer path."""
    by_ending: dict[Parts, list[int]] = defaultdict(list)
    by_source: dict[Parts, list[int]] = defaultdict(list)
    for image, path, source in zip(images.index, images["path"], images["source"], strict=True):
        by_source[_parts(source)].append(image)
        for parts in {_parts(path), _parts(str(PurePosixPath(path).with_suffix("")))}:
            for start in range(len(parts)):
                by_ending[parts[start:]].append(image)
    refuse_changed(table.rows, "key", [parts[0] for parts in by_ending if len(parts) == 1], table.name)
    digests, batches, sources = (images[column].to_dict() for column in ("sha256", "batch", "source"))
    prefixes: dict[Parts, str] = {}

    def find(row: Row) -> list[int]:
        # A public set's own table may name folders that its download has not.
        own = table.layout and table.layout.path_pattern and table.layout.path_pattern.search(row["key"])
        parts = _parts(own[0] if own else row["key"])
        named = (by_source.get(parts) if len(parts) > 1 else None) or by_ending.get(parts, [])
        for start in range(1, len(parts)):
            if not named and (named := by_source.get(parts[start:], [])):
                prefixes.setdefault(parts[:start], row["key"])
        if len(prefixes) > 1:
            raise CxrError(
                f"{table.name} names files in different folders ({' and '.join(prefixes.values())}) that the "
                "images are not in. Add the folder above those."
            )
        if len({digests[image] for image in named}) > 1:
            apart = batches[named[0]] != batches[named[-1]]
            first, last = (f"{batches[image]}/" * apart + sources[image] for image in (named[0], named[-1]))
            raise CxrError(
                f"{table.name}, line {row['line']}: {row['key']!r} could be {first} or {last}, which differ. "
                "Give that much of the path in the table."
            )
        return named

    return find
