"""A label table as people save it, reduced to the columns that cxr maps."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cxr.config import DataSettings
from cxr.data import attributes
from cxr.data.classes import BLANK, Classes
from cxr.data.findings import as_list
from cxr.data.headings import KEYS, Header, find_header
from cxr.data.mangled_ids import refuse_mangled
from cxr.data.sheets import Grid
from cxr.errors import CxrError
from cxr.presets.layouts import Layout

FIELDS = ["label", "patient", "issuer", "sex", "age", "view", "modality", "site", "scanner", "date"]


@dataclass(frozen=True)
class LabelTable:
    """`rows` has `line`, `key` and each of FIELDS. `key` names images in the way that `key_kind` says."""

    name: str
    layout: Layout | None  # of the public set that it belongs to
    grid: Grid
    key_kind: str
    headings: dict[str, str]
    other_headings: list[str]
    rows: pd.DataFrame
    unread: dict[str, pd.Series]  # by field: the texts that count as unknown, by line


def read_label_table(path: Path, settings: DataSettings, classes: Classes, correction: bool = False) -> LabelTable:
    """A `correction` needs only a key and the label, whatever else `data.columns` maps."""
    header = find_header(path, settings.columns, classes)
    absent = [field for field in FIELDS if getattr(settings.columns, field) and field not in header.positions]
    if absent and not correction:
        raise CxrError(
            f"{path.name} has no column {getattr(settings.columns, absent[0])!r}, which data.columns.{absent[0]} "
            f"names. Its columns are: {', '.join(header.cells)}. Correct the table or params.yaml."
        )
    key_kind = min((key for key in KEYS if key in header.positions), key=lambda key: not getattr(settings.columns, key))
    positions = {field: header.positions[field] for field in (key_kind, *FIELDS) if field in header.positions}

    given = _rows(header, positions, path.name, classes).rename(columns={key_kind: "key"})
    refuse_mangled(given, path.name)
    rows = given.assign(
        label=_labels(given["label"], header.layout),
        patient=given["patient"].map(attributes.patient),
        issuer=given["issuer"].map(attributes.patient),
        date=_dates(given, header, path.name, settings),
        sex=given["sex"].map(attributes.sex),
        age=attributes.ages(list(given["age"])),
        view=given["view"].map(attributes.view),
    )
    unread = {
        field: given.loc[lost].set_index("line")[field]
        for field in ("patient", "sex", "age", "date")
        if (lost := (given[field] != "") & (rows[field] == "")).any()
    }
    headings = {field: " + ".join(header.cells[at] for at in places) for field, places in positions.items()}
    used = {at for places in positions.values() for at in places}
    others = [cell for at, cell in enumerate(header.cells) if cell and at not in used]
    return LabelTable(path.name, header.layout, header.grid, key_kind, headings, others, rows, unread)


def _rows(header: Header, positions: dict[str, list[int]], table: str, classes: Classes) -> pd.DataFrame:
    records, quoted_lines, width, separator = [], [], len(header.cells), header.grid.separator
    for line, cells in header.grid.rows:
        if not any(cells) or cells == header.cells:
            continue
        if separator and any(cells[width:]):
            raise CxrError(
                f"{table}, line {line}: there are more values than headings. "
                "Put quotation marks around any value that holds the separator."
            )
        if separator:
            quoted_lines += [(line, text.split(separator)) for text in separator.join(cells).split("\n")[1:]]
        cells = cells + [""] * width
        record = {field: " ".join(cells[at] for at in places).strip() for field, places in positions.items()}
        if any(record.values()):
            records.append({"line": line, **dict.fromkeys(FIELDS, ""), **record})
    if not records:
        raise CxrError(f"{table} has headings and no rows. Check that it is the right file.")

    for line, cells in quoted_lines:
        if len(cells) == width and classes.of(cells[positions["label"][0]], catch_all=False) is not None:
            raise CxrError(f"{table}, line {line}: a quotation mark runs on over the rows below. Correct that line.")
    return pd.DataFrame(records)


def _labels(texts: pd.Series, layout: Layout | None) -> pd.Series:
    meanings = {text: text for text in texts}
    if layout:
        meanings = {text: layout.labels.get(text.removesuffix(".0"), text) for text in meanings}
    if layout and layout.lists_findings:
        meanings = {text: as_list(meaning) for text, meaning in meanings.items()}
    return texts.map(meanings).replace("", BLANK)


def _dates(rows: pd.DataFrame, header: Header, table: str, settings: DataSettings) -> pd.Series:
    day_first = attributes.day_comes_first(list(rows["date"]))
    dates = {}
    for line, text in rows.drop_duplicates("date")[["line", "date"]].to_numpy():
        try:
            dates[text] = attributes.date(text, settings.date_format, day_first, header.grid.epoch)
        except ValueError as error:
            raise CxrError(
                f"{table}, line {line}: cannot read the date {text!r}: {error}. "
                "Write dates as 2024-01-31, or in params.yaml set data.date_format, such as '%d/%m/%Y', "
                "or data.columns.date: false."
            ) from error
    return rows["date"].map(dates)
