"""Excel workbooks, with each cell as Excel shows it: an id may be stored as 712 and shown as 00712."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import Any

from cxr.errors import CxrError
from cxr.files import replacing
from cxr.labels.tables.sheets import Grid, Row, tidy

EXACT_DIGITS = 15  # a spreadsheet keeps no more of a number
_XML = (".xlsx", ".xlsm")
_FORMAT_PIECE = r'[0#]|"[^"]*"|\\.|[-/ ()]'

Cells = dict[int, dict[int, str]]  # by row and column, from 1. Sparse, since one stray cell may lie a million rows down
Merge = tuple[int, int, int]  # top row, bottom row and left column


def workbook_grids(path: Path) -> list[Grid]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of features that reading does not need
            return _xml_grids(path) if path.suffix.lower() in _XML else _binary_grids(path)
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:  # on damaged bytes, the readers raise nearly every type there is
        raise CxrError(f"{path} cannot be opened as a workbook: {error}. Save it again, without a password.") from error


def clear_rows(path: Path, sheet: str, rows: set[int]) -> bool:
    """Formulas become their values, since only Excel could work them out again."""
    import openpyxl

    if path.suffix.lower() not in _XML:
        return False
    book = openpyxl.load_workbook(path, data_only=True, keep_vba=path.suffix.lower() == ".xlsm")
    for (row, _), cell in book[sheet]._cells.items():
        if row in rows and cell.value is not None:
            cell.value = None
    with replacing(path) as draft:
        book.save(draft)
    return True


def _xml_grids(path: Path) -> list[Grid]:
    import openpyxl

    book = openpyxl.load_workbook(path, data_only=True, keep_links=False)
    found = []
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            cells: Cells = {}
            # The public ways to walk a sheet make every empty cell up to the last one.
            for (row, column), cell in sheet._cells.items():
                if cell.value is not None:
                    cells.setdefault(row, {})[column] = _shown(cell.value, cell.number_format)
            merges = [(span.min_row, span.max_row, span.min_col) for span in sheet.merged_cells.ranges]
            found.append(Grid(_rows(cells, merges), sheet.title, epoch=book.epoch))
    return found


def _binary_grids(path: Path) -> list[Grid]:
    """Their reader gives no number formats."""
    from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum

    book = CalamineWorkbook.from_path(path)
    found = []
    for name in [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]:
        sheet, cells = book.get_sheet_by_name(name, load_merged_cells=True), Cells()
        rows: Any = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        for row, values in enumerate(rows, start=1):
            for column, value in enumerate(values, start=1):
                if value != "":
                    cells.setdefault(row, {})[column] = _shown(value.value if isinstance(value, CellError) else value)
        merges = [(top + 1, bottom + 1, left + 1) for (top, left), (bottom, _) in sheet.merged_cell_ranges]
        found.append(Grid(_rows(cells, merges), name))
    return found


def _rows(cells: Cells, merges: Iterable[Merge]) -> Iterator[Row]:
    """A patient's id that spans several rows holds for each of them."""
    for top, bottom, column in merges:
        for row in range(top + 1, bottom + 1):
            if row in cells:
                cells[row][column] = cells.get(top, {}).get(column, "")
    for row, texts in sorted(cells.items()):
        yield row, [texts.get(column, "") for column in range(1, max(texts) + 1)]


def _shown(value: Any, number_format: str = "") -> str:
    if isinstance(value, date):
        return value.isoformat()[:10]
    if isinstance(value, bool) or not isinstance(value, float | int):
        return tidy(str(value))
    # Longer numbers come out as 1.2E+17, which is how a mangled id is recognised.
    text, pattern = f"{value:.{EXACT_DIGITS}G}", number_format.partition(";")[0]
    pieces = re.findall(_FORMAT_PIECE, pattern)
    places = [at for at, piece in enumerate(pieces) if piece in "0#"]
    if not (text.isdecimal() and places and "".join(pieces) == pattern):
        return text
    # Digits fill a format such as "MRN-"00000 from the right, and its first place takes those that are left.
    digits = [*reversed(text[1 - len(places) :] if len(places) > 1 else ""), text[: 1 - len(places) or None]]
    shown = [piece.strip('"').removeprefix("\\") for piece in pieces]
    for at, digit in zip(reversed(places), itertools.chain(digits, itertools.repeat("")), strict=False):
        shown[at] = digit or pieces[at].strip("#")
    return "".join(shown).strip() or text
