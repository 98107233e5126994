"""Joining a label table's rows to images."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

import pandas as pd

from cxr.data.classes import Classes
from cxr.data.identity import comparable, without_padding
from cxr.data.label_table import FIELDS, LabelTable
from cxr.errors import CxrError

Parts = tuple[str, ...]


@dataclass(frozen=True)
class Join:
    """`labels` has FIELDS and is indexed like the images that a row named. `unmatched` holds the other rows."""

    labels: pd.DataFrame
    unmatched: pd.DataFrame


def join(table: LabelTable, images: pd.DataFrame, classes: Classes, known_patients: Iterable[str]) -> Join:
    """`images` are catalog rows. A row may name many images; rows that name the same image must agree."""
    find = _by_file(table, images) if table.key_kind == "file" else _by_tag(table, images)
    dicom_patients = images["patient"].to_dict()
    _refuse_lost_zeros(table, "patient", [*known_patients, *dicom_patients.values()])

    matched: dict[int, dict[str, str]] = {}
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
            _refuse_disagreement(table, matched.setdefault(image, row), row, classes)
    return Join(
        pd.DataFrame(list(matched.values()), index=list(matched), columns=FIELDS),
        pd.DataFrame(unmatched, columns=table.rows.columns),
    )


def _refuse_disagreement(table: LabelTable, first: dict[str, str], row: dict[str, str], classes: Classes) -> None:
    if first is row:
        return
    readings: dict[str, Callable[[str], object]] = {"label": classes.of, "patient": comparable}
    for field, reading in readings.items():
        if reading(first[field]) != reading(row[field]):
            raise CxrError(
                f"{table.name}, lines {first['line']} and {row['line']}: both name {row['key']!r}, one with the "
                f"{field} {first[field]!r} and one with {row[field]!r}. Keep the right row."
            )


def _refuse_lost_zeros(table: LabelTable, column: str, known: Iterable[str]) -> None:
    exact = {comparable(value) for value in known}
    padded = {without_padding(value): value for value in exact if value != without_padding(value)}
    for line, value in table.rows[["line", column]].to_numpy():
        if comparable(value) not in exact and comparable(value) in padded:
            raise CxrError(
                f"{table.name}, line {line}: the id {value!r} looks like {padded[comparable(value)]!r} after a "
                "spreadsheet dropped its leading zeros. Export the table again with that column as text."
            )


def _by_tag(table: LabelTable, images: pd.DataFrame) -> Callable[[dict[str, str]], list[int]]:
    _refuse_lost_zeros(table, "key", images[table.key_kind])
    index = defaultdict(list)
    for image, value in images[table.key_kind].items():
        index[comparable(value)].append(image)
    patients = images["patient"].map(comparable).to_dict()

    def find(row: dict[str, str]) -> list[int]:
        named = index.get(comparable(row["key"]), [])
        if len({patients[image] for image in named} - {""}) > 1:
            raise CxrError(
                f"{table.name}, line {row['line']}: {row['key']!r} names images of more than one patient. "
                "Join by study or instance UID instead, with data.columns in params.yaml."
            )
        return named

    return find


def _parts(path: str) -> Parts:
    return tuple(part for part in re.split(r"[\\/]+", comparable(path)) if part not in ("", "."))


def _by_file(table: LabelTable, images: pd.DataFrame) -> Callable[[dict[str, str]], list[int]]:
    """A table may give the end of an image's path, with or without the extension, or a longer path."""
    by_ending: dict[Parts, list[int]] = defaultdict(list)
    by_source: dict[Parts, list[int]] = defaultdict(list)
    for image, path, source in zip(images.index, images["path"], images["source"], strict=True):
        by_source[_parts(source)].append(image)
        for parts in {_parts(path), _parts(str(PurePosixPath(path).with_suffix("")))}:
            for start in range(len(parts)):
                by_ending[parts[start:]].append(image)
    _refuse_lost_zeros(table, "key", [parts[0] for parts in by_ending if len(parts) == 1])
    digests, batches, sources = (images[column].to_dict() for column in ("sha256", "batch", "source"))
    prefixes: dict[Parts, str] = {}

    def find(row: dict[str, str]) -> list[int]:
        parts = _parts(row["key"])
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
