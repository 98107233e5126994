"""A table of anyone's scores or reads, as people save it, and which image each row speaks of."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cxr.errors import CxrError
from cxr.labels.finding_rules import Finding
from cxr.labels.tables.headings import ANY_ID, KEYS, TITLE_ROWS, USUAL_HEADINGS, plain_heading
from cxr.labels.tables.join import Keys, finder
from cxr.labels.tables.mangled_ids import refuse_mangled
from cxr.labels.tables.sheets import grids
from cxr.labels.task import Task
from cxr.settings import Columns

MOST_ANSWERS = 4  # yes, no, uncertain and blank
_SCORE = r".*(score|prob(a|ability)?\d*$|probability|confidence|likelihood|logit|output).*"
_READ = r"(.*read(er|ing)?|radiologist|rater|observer|call|predict(ion|ed)|opinion)\w{0,2}"
_FAILED = r"(?i)fail|error|reject|refus|unread|invalid|time.?out|skip|\bnot?\b"
_ABOUT_THE_IMAGE = " ".join(
    text for field, text in USUAL_HEADINGS.items() if field not in ("label", "answer", "reader")
)


@dataclass(frozen=True)
class ScoreTable:
    """`keys` has a column for each way in which it names images. `cells` has each scorer's texts for each finding.

    Both are indexed by line.
    """

    name: str
    keys: pd.DataFrame
    cells: dict[str, dict[str, pd.Series]]

    def lines_of(self, catalog: pd.DataFrame) -> pd.Series:
        """The lines that name each `path`, by whichever kind of key names the most images."""
        joins, faults = [], []
        for kind, keys in self.keys.items():
            rows = pd.DataFrame({"line": keys.index, "key": keys.to_numpy(), "patient": ""}).query("key != ''")
            try:
                refuse_mangled(rows, self.name)
                find = finder(Keys(self.name, str(kind), rows), catalog)
                joins.append([(image, row["line"]) for row in rows.to_dict("records") for image in find(row)])
            except CxrError as fault:
                faults.append(fault)
        if best := max(joins, key=lambda pairs: len({image for image, _ in pairs}), default=[]):
            images, lines = zip(*best, strict=True)
            return pd.Series(lines, catalog.loc[list(images), "path"])
        raise next(iter(faults), None) or CxrError(
            f"No row of {self.name} matches an image. It begins with {self.keys.iloc[0, 0]!r}, and the first image is "
            f"{catalog['source'].iloc[0]}. If it has its own labels and needs no images, give it as --labels too."
        )


def read_score_table(
    path: Path, columns: Columns, task: Task, wanted: Sequence[str] = (), not_scores: Sequence[str] = ()
) -> ScoreTable:
    """`wanted` are the headings of the scorers to take. `not_scores` are those of the true labels, if it has them."""
    table = _table(path, columns)
    keys = {kind: table[heading] for kind in KEYS if (heading := _key_heading(list(table), kind, columns))}
    if not keys:
        any_id = _matching(list(table), ANY_ID)
        if not (any_id or not_scores):
            raise CxrError(
                f"{path.name} does not say which image each row is for. It has: {', '.join(table)}. "
                "Add a column of file names, accession numbers or UIDs, or put the labels into the same table."
            )
        keys = {"file": table[any_id[0]] if any_id else "line " + table.index.to_series().astype(str)}
    repeats = bool(pd.DataFrame(keys).duplicated().any())
    others = table.drop(columns=[*{str(key.name) for key in keys.values()}, *not_scores], errors="ignore")

    for heading in _matching(list(others), ".*status state"):  # a failure may come with a score of 0
        failed = others.pop(heading).str.contains(_FAILED)
        others.loc[failed, _matching(list(others), f"{_SCORE} {_READ}") or list(others)] = ""

    def grouping(pattern: str, is_grouping: Callable[[pd.Series], bool]) -> pd.Series | None:
        found = _matching(list(others), pattern)
        return others.pop(found[0]) if found and len(others.columns) > 1 and is_grouping(others[found[0]]) else None

    def names_people(texts: pd.Series) -> bool:
        return bool(repeats or texts.map(task.findings[0].class_of_answer).notna().mean() <= 0.5)

    by_finding = grouping("finding", lambda names: repeats or names.nunique() == 1)
    by_reader = grouping(USUAL_HEADINGS["reader"], names_people)
    by_reader = by_reader if repeats else None  # readers who share out the cases are one scorer

    cells: dict[str, dict[str, pd.Series]] = {}
    for heading in _score_headings(others, task, wanted, path.name):
        if by_finding is not None:
            scorer = heading
            own = {at.name: others[heading][by_finding.map(at.is_named_by)] for at in task.findings}
        else:
            scorer, finding = _scorer_and_finding(heading, task, path)
            own = {finding.name: others[heading]}
        for reader in [""] if by_reader is None else by_reader.unique():
            theirs = {name: texts if by_reader is None else texts[by_reader == reader] for name, texts in own.items()}
            present = {name: texts for name, texts in theirs.items() if len(texts)}
            cells.setdefault(f"{reader} {scorer}".strip(), {}).update(present)
    if not any(cells.values()):
        raise CxrError(f"{path.name} has no row for {', '.join(at.name for at in task.findings)}. Check its findings.")
    return ScoreTable(path.name, pd.DataFrame(keys), cells)


def _table(path: Path, columns: Columns) -> pd.DataFrame:
    """Below the first row that has a key's heading, or without any below the widest first row."""
    keyed, others = [], []
    for grid in grids(path):
        for number, (_, cells) in enumerate(itertools.islice(grid.rows, TITLE_ROWS)):
            if sum(map(bool, cells)) > 1 and any(_key_heading(cells, kind, columns) for kind in KEYS):
                keyed.append((grid, cells))
                break
            others += [(sum(map(bool, cells)), -number, grid.sheet + grid.separator, cells)] * (not keyed)
    if len(keyed) > 1 and keyed[0][0].sheet:
        sheets = " and ".join(repr(grid.sheet) for grid, _ in keyed)
        raise CxrError(f"{path.name} has tables on the sheets {sheets}. Save the one to use as a file of its own.")
    if keyed:
        rows, headings = keyed[0][0].rows, keyed[0][1]
    else:
        _, start, which, headings = max(others, default=(0, 0, "", []))
        grid = next(grid for grid in grids(path) if grid.sheet + grid.separator == which or not others)
        rows = itertools.islice(grid.rows, 1 - start, None)
    lines = {line: cells for line, cells in rows if any(cells) and cells != headings}
    if not lines:
        raise CxrError(f"{path.name} has no rows under its headings. Check that it is the right file.")
    if long := next((line for line, cells in lines.items() if any(cells[len(headings) :])), None):
        raise CxrError(
            f"{path.name}, line {long}: there are more values than headings, as when a score has a decimal comma. "
            "Put quotation marks around any value that holds the separator."
        )
    if twice := next((cell for cell in headings if cell and headings.count(cell) > 1), None):
        raise CxrError(f"{path.name} has two columns {twice!r}. Give each its own heading.")
    table = pd.DataFrame(list(lines.values()), list(lines)).reindex(columns=range(len(headings))).fillna("")
    return table.set_axis(headings, axis=1).drop(columns="", errors="ignore").astype(str)


def _matching(headings: list[str], patterns: str) -> list[str]:
    found = (own for pattern in patterns.split() for own in headings if re.fullmatch(pattern, plain_heading(own)))
    return list(dict.fromkeys(filter(None, found)))


def _key_heading(headings: list[str], kind: str, columns: Columns) -> str | None:
    mapped = getattr(columns, kind)
    return next(iter(_matching(headings, f"{plain_heading(mapped or '')} {USUAL_HEADINGS[kind]}")), None)


def _score_headings(columns: pd.DataFrame, task: Task, wanted: Sequence[str], table: str) -> list[str]:
    """A finding's name over yes and no may well be a copy of the truth, so it counts only if nothing else could."""
    headings = list(columns)
    if wanted:
        found = [_matching(headings, plain_heading(own)) for own in wanted]
        if all(found):
            return [own[0] for own in found]
        raise CxrError(f"{table} has no column {wanted[found.index([])]!r}. It has: {', '.join(headings)}.")
    rest = [own for own in headings if own not in _matching(headings, _ABOUT_THE_IMAGE)]
    usual = [own for own in _matching(rest, f"{_SCORE} {_READ}") if not own.startswith("exam_")]
    graded = [own for own in rest if task.is_named_by(own) and columns[own].nunique() > MOST_ANSWERS]
    is_only = len(rest) == 1 or (task.has_several and all(map(task.is_named_by, rest)))
    if plain := list(dict.fromkeys(graded + usual)) or rest * is_only:
        return plain
    raise CxrError(
        f"It is not clear which column of {table} has the scores. Name one with --column: {', '.join(rest or headings)}"
    )


def _scorer_and_finding(heading: str, task: Task, path: Path) -> tuple[str, Finding]:
    """`Effusion score` and `Mass score` are one scorer's."""
    if not task.has_several:
        return heading, task.findings[0]
    words = re.findall(r"[^\W_]+", heading)
    for length in range(len(words), 0, -1):
        for start in range(len(words) - length + 1):
            if named := [at for at in task.findings if at.is_named_by(" ".join(words[start : start + length]))]:
                return " ".join(words[:start] + words[start + length :]) or path.stem, named[0]
    raise CxrError(
        f"In {path.name}, {heading!r} does not say which of the study's findings it is for. "
        f"Put the finding into its heading, as in '{task.findings[0].name} score', or name the others with --column."
    )
