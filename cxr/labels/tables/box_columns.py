"""Reading the boxes of a label table."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cxr.errors import CxrError
from cxr.labels.boxes import BEYOND_THE_EDGE, Box, boxes_text
from cxr.labels.layouts import Layout
from cxr.labels.tables.headings import CORNER_AND_SIZE, CORNERS
from cxr.labels.vocabulary import plain

_EMPTY = r"(?i)|nan|n/?a|null|none|-"
_COORDINATE = re.compile(r"b?box.*|c?[xy] ?(\d|c|cent(er|re)|min|max|start|end)?|(cent(er|re)|min|max) ?[xy]|left|top")


def refuse_unread_boxes(headings: Iterable[str], table: str) -> None:
    """As a correction, a table of boxes that passed for a list would take away every finding that has no box."""
    if len(found := [heading for heading in headings if _COORDINATE.fullmatch(plain(heading))]) > 1:
        raise CxrError(
            f"In {table}, {', '.join(map(repr, found))} look like parts of a box, but do not make one. Name its top "
            "left corner as data.columns.box_x and box_y, and then its size or far edges. Or set box_x to false."
        )


def read_boxes(rows: pd.DataFrame, labels: pd.Series, layout: Layout | None, table: str) -> pd.Series:
    """Each row's box as text, or nothing. `labels` are the findings' names, and empty where a row denies one."""
    fields = next((own for own in (CORNERS, CORNER_AND_SIZE) if own[-1] in rows), None)
    if fields is None:
        return pd.Series("", rows.index)
    given = rows.loc[(labels != "") & ~rows[fields].apply(lambda cells: cells.str.fullmatch(_EMPTY)).all(axis=1)]
    numbers = given[fields].apply(lambda cells: pd.to_numeric(cells.str.replace(",", "."), errors="coerce"))
    edges = numbers.to_numpy(float, copy=True).reshape(-1, 4)
    is_used = (edges != 0).any(axis=1)  # four zeros are a usual way to write no box
    in_pixels = bool((edges > BEYOND_THE_EDGE).any())
    edges[:, 2:] += edges[:, :2] * (fields is CORNER_AND_SIZE)
    is_sound = np.isfinite(edges).all(axis=1) & (edges[:, 2:] > edges[:, :2]).all(axis=1)
    is_sound &= in_pixels | (edges <= BEYOND_THE_EDGE).all(axis=1)
    for line, *cells in given.loc[is_used & ~is_sound, ["line", *fields]].to_numpy():
        raise CxrError(
            f"{table}, line {line}: {', '.join(map(repr, cells))} is no box inside an image. Give its top left corner, "
            "then its size or its bottom right corner. If these columns hold no boxes, set data.columns.box_x to false."
        )
    if in_pixels and layout and layout.box_side:
        edges, in_pixels = edges / layout.box_side, False
    named = zip(labels[given.index], edges.round(4).tolist(), strict=True)
    texts = pd.Series([boxes_text([Box(label, *own, in_pixels)]) for label, own in named], given.index, str)  # type: ignore[call-arg]
    return texts[is_used].reindex(rows.index, fill_value="")
