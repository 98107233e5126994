"""A CSV, TSV or Excel file as grids of text. Which grid holds the table is for the caller to say."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path, PurePath
from typing import Any

from cxr.errors import CxrError

MAX_MEGABYTES = 200
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls"}
EXACT_DIGITS = 15  # a spreadsheet keeps no more of a number

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Grid:
    """Numbered rows, read when asked for. `sheet` is empty for a text file."""

    sheet: str
    rows: Iterator[Row]


def grids(path: Path) -> list[Grid]:
    """One for each visible sheet of a workbook, or for each separator that a text file could have."""
    if not path.is_file():
        raise CxrError(f"The table {path} does not exist. Check the path.")
    if path.stat().st_size > MAX_MEGABYTES * 1e6:
        raise CxrError(f"{path} is larger than the {MAX_MEGABYTES} MB that a label table may be. Split it.")
    if path.suffix.lower() in WORKBOOKS:
        return _workbook_grids(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CxrError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or as an Excel workbook.') from error
    return [Grid("", _text_rows(path, text, separator)) for separator in ",;\t|"]


def _text_rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and "".join(cells).count("\n") > reader.line_num - line:
                raise csv.Error("a quotation mark is never closed")
            yield line, [_cell_text(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise CxrError(f"{path}, line {line}: {error}. Correct that line.") from error


def _workbook_grids(path: Path) -> list[Grid]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {
            sheet.name: _unmerged(book.get_sheet_by_name(sheet.name, load_merged_cells=True))
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        }
    except CalamineError as error:
        raise CxrError(f"{path} cannot be opened as a workbook: {error}. Save it again, without a password.") from error
    return [
        Grid(name, iter([(line, [_cell_text(cell) for cell in row]) for line, row in enumerate(rows, start=1)]))
        for name, rows in sheets.items()
    ]


def _unmerged(sheet: Any) -> list[list[object]]:
    """A patient's id that spans several rows holds for each of them."""
    rows: list[list[object]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return rows


def _cell_text(cell: object) -> str:
    if isinstance(cell, float | int) and not isinstance(cell, bool):
        # Longer numbers come out as 1.2E+17, which is how a mangled id is recognised.
        return f"{cell:.{EXACT_DIGITS}G}"
    if isinstance(cell, date):
        return cell.isoformat()[:10]
    text = str(cell).strip().strip("\u200b\ufeff")
    # ="007" is how exports protect a leading zero.
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def is_sheet(path: PurePath) -> bool:
    """Excel keeps a `~$` file beside a workbook that is open."""
    return path.suffix.lower() in {".csv", ".tsv", *WORKBOOKS} and not path.name.startswith(("~$", "."))
