"""From what a user names to the images to score."""

import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cxr.errors import CxrError
from cxr.files import list_files
from cxr.imaging.in_memory import is_dataset, is_one_array
from cxr.imaging.reader import Source
from cxr.labels.folders import why_never_an_image


def each_image(given: Any) -> Iterator[Source]:
    """From one image, a folder, or any collection of those."""
    if isinstance(given, str | os.PathLike) and os.path.isdir(given):  # noqa: PTH112  (Path raises in a closed folder)
        yield from files_to_score([Path(given)], None)[0]
    elif isinstance(given, str | bytes) or is_dataset(given) or is_one_array(given) or not isinstance(given, Iterable):
        yield given
    elif isinstance(given, bytearray | memoryview):
        yield bytes(given)
    elif isinstance(given, io.IOBase):
        yield given.read()
    elif len(shape := getattr(given, "shape", [])) == 3 and shape[0] == 3:
        raise CxrError(
            "An array of 3 × rows × columns may be three images or three colours. Give a list, or colours last."
        )
    else:
        for own in given:
            yield from each_image(own)


def files_to_score(paths: list[Path], table: Path | None) -> tuple[list[str], Counter[str]]:
    """Also counts why files in folders were passed over. A file that was named is always tried."""
    if not any(path.exists() for path in paths):
        raise CxrError(f"{paths[0]} does not exist. Check the path.")
    files, skipped = [], Counter[str]()
    for path in paths:
        if not path.is_dir():
            files.append(str(path))
            continue
        for file in list_files(path, with_closed=True):
            if reason := why_never_an_image(file.relative_to(path).as_posix()):
                skipped[reason] += 1
            elif table and file.name == table.name and file.resolve() == table.resolve():
                skipped["the table being written"] += 1
            elif os.path.exists(file) and file.is_fifo():  # noqa: PTH110  (Path.exists raises in a closed folder)
                skipped["a pipe"] += 1
            else:
                files.append(str(file))
    if not files:
        raise CxrError(f"{paths[0]} holds no file that could be an image. Check the path.")
    return files, skipped
