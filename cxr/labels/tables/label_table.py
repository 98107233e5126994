"""A label table as people save it, reduced to the columns that cxr maps."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from cxr.errors import CxrError
from cxr.formats import BLANK
from cxr.labels import attributes
from cxr.labels.layouts import Layout
from cxr.labels.readings import WHOLE, as_label
from cxr.labels.spelling import comparable
from cxr.labels.tables.box_columns import read_boxes, refuse_unread_boxes
from cxr.labels.tables.headings import KEYS, Header, find_header
from cxr.labels.tables.mangled_ids import refuse_mangled
from cxr.labels.tables.sheets import Grid
from cxr.labels.task import OWN_SUBGROUP, Task
from cxr.labels.vocabulary import NO, YES, as_list, plain
from cxr.settings import DataSettings

FIELDS = ["label", "patient", "issuer", "sex", "age", "view", "modality", "site", "scanner", "date"]
MOST_SUBGROUPS = 20
AS_LISTED = "as listed"  # in a worksheet of cxr's: the row's label cells as they were written


@dataclass(frozen=True)
class LabelTable:
    """`rows` has `line`, `key`, each of FIELDS, `reader`, `boxes` and any own subgroups.

    `key_kind` says how `key` names images.
    """

    name: str
    layout: Layout | None  # of the public set that it belongs to
    grid: Grid
    key_kind: str
    headings: dict[str, str]
    other_headings: list[str]
    rows: pd.DataFrame
    unread: dict[str, pd.Series]  # by field: the texts that count as unknown, by line

    @property
    def has_only_boxes(self) -> bool:
        return bool((self.rows["boxes"] != "").all())


def read_label_table(
    path: Path,
    settings: DataSettings,
    task: Task,
    correction: bool = False,
    replaces: bool = False,
    needs_key: bool = True,
) -> LabelTable:
    """A `correction` needs only a key and the label. One that `replaces` labels must not be a table of unread boxes.

    In a table that has no key and `needs_key` none, a row is named by its line.
    """
    header = find_header(path, settings.columns, task, needs_key)
    mapped = [field for field in (*FIELDS, "answer", "reader") if getattr(settings.columns, field)]
    absent = [field for field in mapped if field not in header.positions]
    if absent and not correction:
        raise CxrError(
            f"{path.name} has no column {getattr(settings.columns, absent[0])!r}, which data.columns.{absent[0]} "
            f"names. Its columns are: {', '.join(header.cells)}. Correct the table or params.yaml."
        )
    key_kind = min((key for key in KEYS if key in header.positions), key=lambda key: not getattr(settings.columns, key))
    positions = {field: at for field, at in header.positions.items() if field == key_kind or field not in KEYS}
    own = {OWN_SUBGROUP + name: places for name in settings.subgroups if (places := header.places_of(name))}
    positions |= own

    lines = {line: cells for line, cells in header.grid.rows if any(cells) and cells != header.cells}
    if header.grid.separator:
        _require_whole_rows(header, lines, path.name, task)
    given = _rows(lines, positions, path.name).rename(columns={key_kind: "key"})
    if not positions[key_kind]:
        given["key"] = "line " + given["line"].astype(str)
    for column, places in own.items():
        _require_few_values(given[column], len(places), column.removeprefix(OWN_SUBGROUP), path.name)
    used = {at for places in positions.values() for at in places}
    others = {at: cell for at, cell in enumerate(header.cells) if cell and at not in used}
    if replaces and settings.columns.box_x is not False and not (header.by_finding or "box_x" in positions):
        refuse_unread_boxes(others.values(), path.name)
    is_plain = not (settings.columns.label or header.layout or header.by_finding or "answer" in positions)
    if is_plain and task.are_findings(list(set(given["label"]))):
        _refuse_answer_column(header, lines, others, path.name)
    refuse_mangled(given, path.name)
    labels = _by_column(header, lines, given["line"]) if header.by_finding else _labels(given["label"], header.layout)
    boxed = labels.map({text: "" if "box_x" not in given or _denies(text, task) else text for text in set(labels)})
    if "answer" in given:
        boxed = boxed.where(given["answer"].map(plain).isin(YES), "")
        labels = pd.Series(map(partial(_answered, task), labels, given["answer"]), given.index)
    rows = given[["line", "key", *FIELDS, *own]].assign(
        label=labels,
        reader=given["reader"].map(comparable) if "reader" in given else "",
        boxes=read_boxes(given, boxed, header.layout, path.name),
        patient=given["patient"].map(attributes.patient),
        issuer=given["issuer"].map(attributes.patient),
        date=_dates(given, header, path.name, settings),
        sex=given["sex"].map(attributes.sex),
        age=attributes.ages(list(given["age"])),
        view=given["view"].map(attributes.view),
    )
    listed = header.places_of(AS_LISTED)[:1]
    rows["is_unedited"] = [
        bool(listed) and _cells(lines[line], header.positions["label"]) == _cells(lines[line], listed)
        for line in rows["line"]
    ]
    unread = {
        field: given.loc[lost].set_index("line")[field]
        for field in ("patient", "sex", "age", "date")
        if (lost := (given[field] != "") & (rows[field] == "")).any()
    }
    headings = {field: " + ".join(header.cells[at] for at in places) for field, places in positions.items()}
    return LabelTable(path.name, header.layout, header.grid, key_kind, headings, [*others.values()], rows, unread)


def _cells(cells: list[str], places: list[int]) -> str:
    return comparable("/".join(cells[at] if at < len(cells) else "" for at in places))


def _require_few_values(values: pd.Series, columns: int, heading: str, table: str) -> None:
    """Subgroups reach MLflow, where no column of names or numbers may."""
    if columns > 1:
        raise CxrError(f"{table} has {columns} columns {heading!r}, which data.subgroups names. Keep one.")
    if (count := values[values != ""].map(comparable).nunique()) > MOST_SUBGROUPS:
        raise CxrError(
            f"In {table}, {heading!r} has {count:,} different values, and a column of data.subgroups may have "
            f"{MOST_SUBGROUPS}. Group them into bands, or take the column out of data.subgroups in params.yaml."
        )


def _require_whole_rows(header: Header, lines: dict[int, list[str]], table: str, task: Task) -> None:
    """A separator inside a label cuts it short, and a stray quotation mark swallows the rows below."""
    width, separator, (label, *_) = len(header.cells), header.grid.separator, header.positions["label"]
    usual = max(width, min(map(len, lines.values()), default=0))
    for line, cells in lines.items():
        if any(cells[width:]) or (len(cells) > usual and cells[label + 1]):
            raise CxrError(
                f"{table}, line {line}: there are more values than headings. "
                "Put quotation marks around any value that holds the separator."
            )
        for swallowed in (text.split(separator) for text in separator.join(cells).split("\n")[1:]):
            if len(swallowed) == width and _is_label(swallowed[label], header, task):
                raise CxrError(
                    f"{table}, line {line}: a quotation mark runs on over the rows below. Correct that line."
                )


def _is_label(cell: str, header: Header, task: Task) -> bool:
    return plain(cell) in YES | NO if header.by_finding else task.class_of(cell, catch_all=False) is not None


def _refuse_answer_column(header: Header, lines: dict[int, list[str]], others: dict[int, str], table: str) -> None:
    """For a table whose every row names a finding. A `no` beside one may say that the image does not show it."""
    label = header.cells[header.positions["label"][0]]
    for at, heading in others.items():
        answers = {plain(cell) for cells in lines.values() for cell in cells[at : at + 1] if cell}
        if answers & NO and answers <= YES | NO | {"-1"}:
            raise CxrError(
                f"In {table}, {heading!r} may say whether the finding in {label!r} is there. If it does, set "
                f"data.columns.answer to {heading!r}. If not, set data.columns.label to {label!r}."
            )


def _rows(lines: dict[int, list[str]], positions: dict[str, list[int]], table: str) -> pd.DataFrame:
    records = []
    for line, cells in lines.items():
        record = {
            field: " ".join(cells[at] for at in places if at < len(cells)).strip()
            for field, places in positions.items()
        }
        if any(record.values()):
            records.append({"line": line, **dict.fromkeys(FIELDS, ""), **record})
    if not records:
        raise CxrError(f"{table} has headings and no rows. Check that it is the right file.")
    return pd.DataFrame(records)


def _labels(texts: pd.Series, layout: Layout | None) -> pd.Series:
    meanings = {text: text for text in texts}
    if layout:
        meanings = {text: layout.labels.get(text.removesuffix(".0"), text) for text in meanings}
    if layout and layout.lists_findings:
        meanings = {text: as_list(meaning) for text, meaning in meanings.items()}
    return texts.map(meanings).replace("", BLANK)


def _by_column(header: Header, lines: dict[int, list[str]], numbers: pd.Series) -> pd.Series:
    places = header.positions["label"]
    cells = pd.DataFrame([lines[line] for line in numbers], numbers.index).reindex(columns=places).fillna("")
    answers = {header.cells[at]: _labels(cells[at].map(str.strip), header.layout) for at in places}
    return pd.Series([as_label([row]) for row in pd.DataFrame(answers).to_dict("records")], numbers.index)


def _answered(task: Task, label: str, answer: str) -> str:
    """A row that names a finding, and says whether it is there. `No finding` counts only with a yes."""
    if task.are_findings([label]) or task.is_named_by(label):
        return as_label([{label: answer or BLANK}])
    return as_label([{WHOLE: label if plain(answer) in YES else BLANK}])


def _denies(label: str, task: Task) -> bool:
    """Some sets give the rows of healthy images a token box."""
    return not task.are_findings([label]) and task.class_of(label, catch_all=False) != 1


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
