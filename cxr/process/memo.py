"""Results kept in a file by key, so that a month's run computes only those of the month's images."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.files import replacing

Columns = Sequence[NDArray[Any]]


def memoised(file: Path, keys: Sequence[str], compute: Callable[[NDArray[np.intp]], Columns]) -> Columns:
    """Arrays with a row for each of the ASCII `keys`. `compute` gives those for some positions among the keys."""
    wanted, known = np.array(keys, bytes), []
    with suppress(OSError, EOFError, ValueError, BadZipFile), np.load(file) as stored:  # a damaged one fails its CRC
        known = list(stored.values())
    index = pd.Index(wanted, object)
    new = np.flatnonzero(~index.duplicated() & ~index.isin(known[0] if known else []))
    if len(new) or not known:
        added = [wanted[new], *compute(new)]
        known = [np.concatenate(parts) for parts in zip(known, added, strict=True)] if known else added
        with replacing(file) as draft, draft.open("wb") as opened:
            np.savez(opened, *known)
    rows = pd.Index(known[0], object).get_indexer(index)
    return [column[rows] for column in known[1:]]
