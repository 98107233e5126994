"""A text table or a workbook as grids of text. Which grid holds the table is for the caller to say."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path, PurePath

from cxr.errors import CxrError
from cxr.files import replacing

MAX_MEGABYTES = 200
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls"}
EXCEL_EPOCH = datetime(1899, 12, 30)

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Grid:
    """Numbered rows, read when asked for, of a workbook's `sheet` or of a text file split at `separator`."""

    rows: Iterator[Row]
    sheet: str = ""
    separator: str = ""
    epoch: datetime = EXCEL_EPOCH  # of a date that is stored as a number


def grids(path: Path) -> list[Grid]:
    """One for each visible sheet of a workbook, or for each separator that a text file could have."""
    if not path.is_file():
        raise CxrError(f"The table {path} does not exist. Check the path.")
    _require_small(path, path.stat().st_size)
    with path.open("rb") as file:
        is_packed = file.read(2) in (b"PK", b"\xd0\xcf")  # some systems export text under a workbook's name
    if path.suffix.lower() in WORKBOOKS and is_packed:
        from cxr.labels.tables.workbooks import workbook_grids

        return workbook_grids(path)
    text = _text(path)
    return [Grid(_text_rows(path, text, separator), separator=separator) for separator in ",;\t|"]


def is_sheet(path: PurePath) -> bool:
    """Excel keeps a `~$` file beside a workbook that is open."""
    suffix = PurePath(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower()) or "_").suffix
    return suffix in {".csv", ".tsv", *WORKBOOKS} and not path.name.startswith(("~$", "."))


def delete_rows(path: Path, grid: Grid, lines: set[int]) -> bool:
    """Rewrites a table without these rows of one of its grids. False if its format cannot be written."""
    import fsspec

    if grid.sheet:
        from cxr.labels.tables.workbooks import clear_rows

        return clear_rows(path, grid.sheet, lines)
    text = _text(path)
    starts, kept, is_kept = {line for line, _ in _text_rows(path, text, grid.separator)}, [], True
    for line, content in enumerate(io.StringIO(text), start=1):
        is_kept = line not in lines if line in starts else is_kept
        kept += [content] * is_kept
    compression = fsspec.utils.infer_compression(path.name)
    with replacing(path) as draft, fsspec.filesystem("file").open(str(draft), "wb", compression=compression) as file:
        file.write("".join(kept).encode("utf-8-sig"))
    return True


def tidy(cell: str) -> str:
    text = re.sub("[\u200b\u200e\u200f\u202a-\u202e\ufeff]", "", cell).strip()
    # ="007" is how exports protect a leading zero.
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def _require_small(path: Path, size: int) -> None:
    if size > MAX_MEGABYTES * 10**6:
        raise CxrError(f"{path} is larger than the {MAX_MEGABYTES} MB that a label table may be. Split it.")


def _text(path: Path) -> str:
    import fsspec
    from bs4.dammit import UnicodeDammit

    try:
        with fsspec.filesystem("file").open(str(path.absolute()), compression="infer") as file:
            content = file.read(MAX_MEGABYTES * 10**6 + 1)
    except PermissionError:
        raise
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise CxrError(f"{path} cannot be unpacked: {error}. Copy it again.") from error
    _require_small(path, len(content))
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise CxrError(f"{path} is neither text nor named as an Excel workbook. Save it as CSV or .xlsx.")
    return io.StringIO(text, newline=None).read()


def _text_rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    lines, line = io.StringIO(_with_dittos_quoted(text, separator)).readlines(), 1
    parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader = parse(lines)
    try:
        for cells in reader:
            if any("\n" in cell for cell in cells):  # a cell of several lines must end as a quoted one does
                list(parse(lines[line - 1 : reader.line_num], strict=True))
            yield line, [tidy(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise CxrError(
            f"{path}, line {line}: a quotation mark is never closed ({error}). Correct that line."
        ) from error


def _with_dittos_quoted(text: str, separator: str) -> str:
    """A cell of one `"` would open a quotation that runs on to the next such cell."""
    between, inside = re.escape(separator), '(?:[^"]|"")*+'
    end = f" *(?:{between}|$)"
    quoted = f'"(?!{end}){inside}"|"{inside}(?<!{between})(?<!{between} )"(?={end})'
    cell = re.compile(f'(?:^|(?<={between})) *(?:{quoted}|(?P<ditto>")(?={end}))', re.MULTILINE)
    return cell.sub(lambda match: '""""' if match["ditto"] else match[0], text) if '"' in text else text
