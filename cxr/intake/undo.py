"""Taking back a change of the data that was cut short. Its source is never altered, so it can be made again."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cxr.data.records import FILES
from cxr.files import read_json, replacing, write_json
from cxr.integrations.dvc_files import data_version
from cxr.integrations.dvc_stages import mend_lock
from cxr.study import Study


@contextmanager
def undone_if_cut_short(study: Study) -> Iterator[None]:
    before = _before(study)
    before.mkdir()
    for name in FILES:
        with suppress(FileNotFoundError):
            shutil.copyfile(study.raw / name, before / name)
    write_json(before / "state.json", {"version": data_version(study), "batches": _batches(study)})
    try:
        yield
    finally:
        with suppress(OSError):  # the next command then does it
            _undo_unfinished(study)


def recover(study: Study) -> None:
    """From whatever command was killed last. The caller holds the study's lock."""
    mend_lock(study)
    _undo_unfinished(study)


def _undo_unfinished(study: Study) -> None:
    """Touches only the records and the new batch."""
    before = _before(study)
    state = read_json(before / "state.json") if (before / "state.json").is_file() else None
    if state and state["version"] == data_version(study):
        for batch in {*_batches(study)} - {*state["batches"]}:
            print("Undoing a change of the data that was cut short", file=sys.stderr)
            shutil.rmtree(study.raw / batch)
        for name in FILES:
            (study.raw / f".{name}.draft").unlink(missing_ok=True)
            was, now = before / name, study.raw / name
            if not was.is_file():
                now.unlink(missing_ok=True)
            elif not now.is_file() or was.read_bytes() != now.read_bytes():
                with replacing(now) as draft:
                    shutil.copyfile(was, draft)
    (before / "state.json").unlink(missing_ok=True)
    for scratch in (before, *study.raw.parent.glob(".incoming-*"), *study.local.glob("unpacked-*")):
        shutil.rmtree(scratch, ignore_errors=True)


def _batches(study: Study) -> list[str]:
    return [folder.name for folder in study.raw.glob("batch-*")]


def _before(study: Study) -> Path:
    return study.local / "records-before"
