"""A label table as people save it, reduced to the columns that cxr maps."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cxr.config import Columns, DataSettings
from cxr.data import attributes
from cxr.data.classes import Classes
from cxr.data.identity import comparable
from cxr.data.sheets import Grid, grids
from cxr.errors import CxrError
from cxr.presets.layouts import Layout, layouts

KEYS = ["file", "instance_uid", "accession", "study_uid"]
FIELDS = ["label", "patient", "sex", "age", "view", "modality", "site", "scanner", "date"]
TITLE_ROWS = 30

USUAL_HEADINGS = {
    "file": "file, filename, filepath, path, image, image file, image name, image path, image id, image index",
    "instance_uid": "sop instance uid, instance uid, sop uid",
    "accession": "accession, accession number, accession no, acc no",
    "study_uid": "study instance uid, study uid",
    "label": "label, labels, class, finding, findings, finding labels, diagnosis, target, result",
    "patient": "patient id, mrn, patient number, patient no, subject id, pid, patient, subject",
    "sex": "sex, gender, patient sex, patient gender",
    "age": "age, patient age, age years",
    "view": "view, view position, projection",
    "modality": "modality",
    "site": "site, hospital, institution, institution name",
    "scanner": "scanner, device",
    "date": "study date, exam date, examination date, date",
}
_MANGLED_ID = re.compile(r"\d([.,]\d+)?E\+\d+|\d+[.,]0|\d{1,3}(,\d{3})+|#[A-Z/0]+[!?]?|#+", re.IGNORECASE)


@dataclass(frozen=True)
class LabelTable:
    """`rows` has `line`, `key` and each of FIELDS. `key` names images in the way that `key_kind` says."""

    name: str
    is_public: bool
    key_kind: str
    headings: dict[str, str]
    rows: pd.DataFrame


@dataclass(frozen=True)
class _Header:
    grid: Grid
    cells: list[str]
    positions: dict[str, list[int]]
    layout: Layout | None


def read_label_table(path: Path, settings: DataSettings, classes: Classes, correction: bool = False) -> LabelTable:
    """A `correction` needs only a key and the label, whatever else `data.columns` maps."""
    header = _find_header(path, settings.columns, classes)
    absent = [field for field in FIELDS if getattr(settings.columns, field) and field not in header.positions]
    if absent and not correction:
        raise CxrError(
            f"{path.name} has no column {getattr(settings.columns, absent[0])!r}, which data.columns.{absent[0]} "
            f"names. Its columns are: {', '.join(header.cells)}. Correct the table or params.yaml."
        )
    key_kind = min((key for key in KEYS if key in header.positions), key=lambda key: not getattr(settings.columns, key))
    positions = {field: header.positions[field] for field in (key_kind, *FIELDS) if field in header.positions}

    records = []
    for line, cells in header.grid.rows:
        if not any(cells) or cells == header.cells:
            continue
        if any(cells[len(header.cells) :]):
            raise CxrError(
                f"{path.name}, line {line}: there are more values than headings. "
                "Put quotation marks around any value that holds the separator."
            )
        cells = cells + [""] * len(header.cells)
        record = {field: " ".join(cells[at] for at in places).strip() for field, places in positions.items()}
        if any(record.values()):
            records.append({"line": line, "key": record.pop(key_kind), **dict.fromkeys(FIELDS, ""), **record})
    if not records:
        raise CxrError(f"{path.name} has headings and no rows. Check that it is the right file.")

    rows = _cleaned(pd.DataFrame(records), path.name, settings)
    if header.layout:
        rows["label"] = [header.layout.labels.get(label.removesuffix(".0"), label) for label in rows["label"]]
    headings = {field: " + ".join(header.cells[at] for at in places) for field, places in positions.items()}
    return LabelTable(path.name, header.layout is not None, key_kind, headings, rows)


def is_public_table(path: Path) -> bool:
    """Whether this is the label table that a public set comes with."""
    named = [layout for layout in layouts() if path.name in layout.tables]
    if not named:
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return _layout_of([_plain(cell) for cell in file.readline().split(",")]) in named


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", comparable(heading))


def _listed(headings: str | list[str]) -> list[str]:
    return [headings] if isinstance(headings, str) else headings


def _layout_of(plain: list[str]) -> Layout | None:
    for layout in layouts():
        needed = [*layout.also_has, *(name for names in layout.columns.values() if names for name in _listed(names))]
        if needed and all(_plain(name) in plain for name in needed):
            return layout
    return None


def _find_header(path: Path, columns: Columns, classes: Classes) -> _Header:
    found, widest = [], list[str]()
    for grid in grids(path):
        for _, cells in itertools.islice(grid.rows, TITLE_ROWS):
            widest = max(widest, [cell for cell in cells if cell], key=len)
            header = _as_header(grid, cells, columns, classes, path.name)
            if header:
                found.append(header)
                break
        if found and not grid.sheet:
            break
    if len(found) > 1:
        sheets = " and ".join(repr(header.grid.sheet) for header in found)
        raise CxrError(f"{path.name} has labels on the sheets {sheets}. Save the one to use as a file of its own.")
    if not found:
        mapped = [f"{field}: {name!r}" for field, name in columns if name and field in (*KEYS, "label")]
        raise CxrError(
            f"{path.name} has no row of headings with both a label column and one that names the image"
            f"{' (params.yaml maps ' + ', '.join(mapped) + ')' if mapped else ''}. Found: {', '.join(widest)[:300]}. "
            "In params.yaml, set data.columns.label and one of data.columns.file, accession, study_uid or instance_uid."
        )
    return found[0]


def _as_header(grid: Grid, cells: list[str], columns: Columns, classes: Classes, table: str) -> _Header | None:
    plain = [_plain(cell) for cell in cells]
    layout = _layout_of(plain)

    def places(names: list[str]) -> list[int]:
        return [at for name in names for at, heading in enumerate(plain) if heading and heading == _plain(name)]

    positions, doubts = {}, []
    for field, mapped in columns:
        own = layout.columns.get(field) if layout and mapped is None else None
        if mapped is False or own is False:
            continue
        if own:
            positions[field] = places(_listed(own))
            continue
        found = places([mapped] if mapped else USUAL_HEADINGS[field].split(", "))
        if field == "label" and not mapped and not found:
            # A column for each finding, as in CheXpert: the task's own is the label.
            found = [at for at, cell in enumerate(cells) if len(cell) > 1 and classes.of(cell, catch_all=False) == 1]
        if len({plain[at] for at in found}) < len(found) or (field == "label" and len(found) > 1):
            doubts.append((field, found))
        if found:
            positions[field] = found[:1]

    if "label" not in positions or not any(key in positions for key in KEYS):
        return None
    for field, found in doubts:
        raise CxrError(
            f"In {table}, the {field} could be in {' or '.join(repr(cells[at]) for at in found)}. "
            f"Give each column its own heading, and name the right one as data.columns.{field} in params.yaml."
        )
    return _Header(grid, cells, positions, layout)


def _cleaned(rows: pd.DataFrame, table: str, settings: DataSettings) -> pd.DataFrame:
    for line, *identifiers in rows[["line", "key", "patient"]].to_numpy():
        for identifier in identifiers:
            if identifier != "#N/A" and _MANGLED_ID.fullmatch(identifier):
                raise CxrError(
                    f"{table}, line {line}: the id {identifier!r} looks as if a spreadsheet took it for a number. "
                    "Export the table again with that column as text."
                )
    day_first = attributes.day_comes_first(list(rows["date"]))
    dates = {}
    for line, text in rows.drop_duplicates("date")[["line", "date"]].to_numpy():
        try:
            dates[text] = attributes.date(text, settings.date_format, day_first)
        except ValueError as error:
            raise CxrError(
                f"{table}, line {line}: cannot read the date {text!r}: {error}. "
                "Write dates as 2024-01-31, or in params.yaml set data.date_format, such as '%d/%m/%Y', "
                "or data.columns.date: false."
            ) from error
    return rows.assign(
        patient=rows["patient"].map(attributes.patient),
        date=rows["date"].map(dates),
        sex=rows["sex"].map(attributes.sex),
        age=rows["age"].map(attributes.age),
        view=rows["view"].map(attributes.view),
    )
