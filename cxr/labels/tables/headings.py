"""Finding the row of headings in a label table, and the column of each field."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from cxr.errors import CxrError
from cxr.labels.layouts import Layout, layouts
from cxr.labels.spelling import comparable
from cxr.labels.tables.sheets import Grid, grids
from cxr.labels.task import Task
from cxr.settings import Columns

KEYS = ["file", "instance_uid", "accession", "study_uid"]
TITLE_ROWS = 30
ANY_ID = "id caseid case casenumber"  # of a row, in a table that needs no images
# Beside scores, `result` is likelier to be a product's call than the truth.
_TRUTH = (
    "(ground)?truth true(label|class)? ytrue reference(standard)? goldstandard actual gt labels? class diagnosis target"
)
CORNERS = ["box_x", "box_y", "box_right", "box_bottom"]
CORNER_AND_SIZE = ["box_x", "box_y", "box_width", "box_height"]

_NUMBER = "(id|identifier|number|no|nr|num|code)"
# Patterns for a heading without its spaces and punctuation. The first that a table has is taken.
USUAL_HEADINGS = {
    "file": "file filename filepath path image imagefile imagename imagepath imageid imageindex",
    "instance_uid": "sopinstanceuid instanceuid sopuid",
    "accession": "accession accessionnumber accessionno accno",
    "study_uid": "studyinstanceuid studyuid",
    "label": "labels? class classname findings? findinglabels? diagnosis target result",
    "answer": "(is)?present presence",
    "reader": "(reader|rater|annotator|observer|radiologist)(id|name|no)? radid",
    "patient": f"patientid mrn patientnumber patientno subjectid pid .*mrn{_NUMBER}? med(ical)?rec(ord)?{_NUMBER}?"
    f" (patient|pat|pt|subject|participant|person){_NUMBER} (patient)?(hospital|hosp|chart|folder)(number|no|num)"
    f" (nhs|chi|ur){_NUMBER} uhid patienten(id|nummer|nr) (id|numero|no)(de|del)?(patient|paciente|paziente) ipp nhc"
    " .*patientid.* hospitalid patient subject participant",
    "issuer": "issuer issuerofpatientid assigningauthority",
    "sex": "sex gender patientsex patientgender",
    "age": "age patientage age(in)?(years|yrs|y) ageat(exam|study)",
    "view": "view viewposition projection",
    "modality": "modality",
    "site": "site hospital institution institutionname",
    "scanner": "scanner device",
    "date": "studydate examdate examinationdate date",
    "box_x": "(b?box)?(xmin|x1|x)",
    "box_y": "(b?box)?(ymin|y1|y)",
    "box_width": "(b?box)(width|w) w width",
    "box_height": "(b?box)(height|h) h height",
    "box_right": "(b?box)?(xmax|x2)",
    "box_bottom": "(b?box)?(ymax|y2)",
}


@dataclass(frozen=True)
class Header:
    """With `by_finding`, the label's places are a column for each finding."""

    grid: Grid
    cells: list[str]
    positions: dict[str, list[int]]
    layout: Layout | None
    by_finding: bool

    def places_of(self, heading: str) -> list[int]:
        return [at for at, cell in enumerate(self.cells) if cell and plain_heading(cell) == plain_heading(heading)]


def is_public_table(path: Path) -> bool:
    """Whether this is the label table that a public set comes with."""
    named = [layout for layout in layouts() if path.name.removesuffix(".gz") in layout.tables]
    if not named:
        return False
    _, cells = next(grids(path)[0].rows, (0, []))
    return _layout_of([plain_heading(cell) for cell in cells]) in named


def find_header(path: Path, columns: Columns, task: Task, needs_key: bool = True) -> Header:
    found, widest = [], list[str]()
    for grid in grids(path):
        for _, cells in itertools.islice(grid.rows, TITLE_ROWS):
            widest = max(widest, [cell for cell in cells if cell], key=len)
            header = _as_header(grid, cells, columns, task, path.name, needs_key)
            if header and (needs_key or any(header.positions.get(key) for key in KEYS)):
                found.append(header)
                break
        if found and not grid.sheet:
            break
    if len(found) > 1:
        sheets = " and ".join(repr(header.grid.sheet) for header in found)
        raise CxrError(f"{path.name} has labels on the sheets {sheets}. Save the one to use as a file of its own.")
    if not found and not needs_key:
        starts = (itertools.islice(((grid, cells) for _, cells in grid.rows), TITLE_ROWS) for grid in grids(path))
        rows = (row for start in starts for row in start if not any(re.fullmatch(r"[-\d.,]+", cell) for cell in row[1]))
        headers = (_as_header(*row, columns, task, path.name, needs_key) for row in rows)
        found = list(itertools.islice(filter(None, headers), 1))
    if not found and not needs_key:
        raise CxrError(
            f"{path.name} has no column that is plainly the truth. It has: {', '.join(widest)[:300]}. "
            "Give that column the heading `label`."
        )
    if not found:
        mapped = [f"{field}: {name!r}" for field, name in columns if name and field in (*KEYS, "label")]
        raise CxrError(
            f"{path.name} has no row of headings with both a label column and one that names the image"
            f"{' (params.yaml maps ' + ', '.join(mapped) + ')' if mapped else ''}. Found: {', '.join(widest)[:300]}. "
            "In params.yaml, set data.columns.label and one of data.columns.file, accession, study_uid or instance_uid."
        )
    return found[0]


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]+", "", comparable(heading).replace("#", "no"))


def _listed(headings: str | list[str]) -> list[str]:
    return [headings] if isinstance(headings, str) else headings


def _layout_of(plain: list[str]) -> Layout | None:
    for layout in layouts():
        needed = [*layout.also_has, *(name for names in layout.columns.values() if names for name in _listed(names))]
        if needed and all(plain_heading(name) in plain for name in needed):
            return layout
    return None


def _as_header(
    grid: Grid, cells: list[str], columns: Columns, task: Task, table: str, needs_key: bool = True
) -> Header | None:
    plain = [plain_heading(cell) for cell in cells]
    layout = _layout_of(plain)

    def places(patterns: list[str]) -> list[int]:
        found = (at for pattern in patterns for at, text in enumerate(plain) if text and re.fullmatch(pattern, text))
        return list(dict.fromkeys(found))

    positions, doubts = {}, []
    for field, mapped in columns:
        own = layout.columns.get(field) if layout and mapped is None else None
        if mapped is False or own is False:
            continue
        if own:
            positions[field] = places([plain_heading(name) for name in _listed(own)])
            continue
        found = places([plain_heading(mapped)] if mapped else USUAL_HEADINGS[field].split())
        if field == "label" and not (mapped or needs_key):
            found = places(_TRUTH.split()) or places(["findings?", "findinglabels?"])
        if len({plain[at] for at in found}) < len(found) or (field == "label" and len(found) > 1):
            doubts.append((field, found))
        if found:
            positions[field] = found[:1]

    # A column for each finding, as in CheXpert.
    is_settled = columns.label or (columns.label is None and layout and layout.columns.get("label"))
    whole = positions.get("label", [])
    named = [] if is_settled else [at for at, cell in enumerate(cells) if at not in whole and task.is_named_by(cell)]
    if named:
        positions["label"] = named
        positions.pop("answer", None)
    # A 0 under `Mass` does not make an image negative for `mass or nodule`.
    is_whole = task.is_written_short and not task.findings[0].has_parts
    if named and (whole or len({plain[at] for at in named}) < len(named) or (is_whole and named[1:])):
        doubts.append(("label", whole + named))

    box = next((fields for fields in (CORNERS, CORNER_AND_SIZE) if {*fields} <= {*positions} and not named), [])
    positions = {field: at for field, at in positions.items() if field in box or not field.startswith("box_")}
    if not needs_key and sum(map(bool, cells)) > 1 and not any(key in positions for key in KEYS):
        positions["file"] = places(ANY_ID.split())[:1]
    if "label" not in positions or not any(key in positions for key in KEYS):
        return None
    for field, found in (doubt for doubt in doubts if doubt[0] in positions):
        each = " Set it to false to read a column for each finding." * bool(field == "label" and whole and named)
        raise CxrError(
            f"In {table}, the {field} could be in {' or '.join(repr(cells[at]) for at in found)}. "
            f"Give each column its own heading, and name the right one as data.columns.{field} in params.yaml.{each}"
        )
    return Header(grid, cells, positions, layout, by_finding=bool(named) and not is_whole)
