"""How cxr lists, writes and reads files, and names their content."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cxr.errors import CxrError

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet runs a cell that starts with one of these. The quote is listed so that the escape can be undone.
_FORMULA_START = r"^(?=[=+\-@\t\r'])"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which then takes the place of `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(folder: Path) -> Iterator[None]:
    """For a study, so only its owner may enter. It must be absent or empty, and is emptied again if the block fails."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CxrError(f"{folder} exists and is not an empty folder. Name a new one.")
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(PermissionError):  # someone else made it, for a group
        folder.chmod(0o700)
    try:
        yield
    except BaseException:
        for path in folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise


def list_files(folder: Path, *not_entered: Path, with_closed: bool = False) -> list[Path]:
    """A folder that cannot be read stops the listing, or `with_closed` is listed as a file."""
    files: list[Path] = []
    entered = set(not_entered)

    def stop(error: OSError) -> None:
        if not with_closed:
            raise error
        files.append(Path(error.filename))

    for parent, folders, names in os.walk(folder, onerror=stop, followlinks=True):
        entered.add(Path(parent).resolve())
        folders[:] = sorted(
            name for name in folders if name not in (".git", ".dvc") and Path(parent, name).resolve() not in entered
        )
        files += [Path(parent, name) for name in names]
    # The shallowest first, so that of a set and its nested second copy, the set is kept.
    return sorted(files, key=lambda path: (len(path.parts), path))


def delete_with_empty_folders(file: Path, top: Path) -> None:
    """Up to `top`, since a folder's name may be a patient's."""
    file.unlink(missing_ok=True)
    for folder in file.relative_to(top).parents[:-1]:
        with suppress(OSError):  # it is not empty, or is gone already
            (top / folder).rmdir()


def current_cache(cache: Path, version: str) -> Path:
    """The folder for this version of a cache. Those of other versions are deleted."""
    for outdated in set(cache.glob("*/")) - {cache / version}:
        shutil.rmtree(outdated)
    return cache / version


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def csv_text(frame: "pd.DataFrame") -> str:
    escaped = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        escaped[column] = frame[column].fillna("").astype(object).map(str).replace(_FORMULA_START, "'", regex=True)
    return str(escaped.to_csv(index=False, lineterminator="\n"))


def write_csv(path: Path, frame: "pd.DataFrame") -> None:
    write_text(path, csv_text(frame))


def read_csv(path: Path, **types: type) -> "pd.DataFrame":
    """Reads what `write_csv` wrote. A column is text unless `types` says otherwise, so `007` stays `007`."""
    import pandas as pd

    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    for column in frame:
        frame[column] = frame[column].str.removeprefix("'")
    return frame.astype(types)


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def value_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
