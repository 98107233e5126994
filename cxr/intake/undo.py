"""Taking back a change of the data that was cut short. Its source is never altered, so it can be made again."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cxr.cohort.records import FILES
from cxr.files import file_digest, read_json, replacing, write_json
from cxr.process.progress import logger
from cxr.services.dvc.files import data_version
from cxr.services.dvc.stores import cache_of
from cxr.study import Study


@contextmanager
def undone_if_cut_short(study: Study) -> Iterator[None]:
    before = study.records_before
    before.mkdir()
    for name in FILES:
        with suppress(FileNotFoundError):
            shutil.copyfile(study.raw / name, before / name)
    write_json(before / "state.json", {"version": data_version(study), "batches": _batches(study)})
    try:
        yield
    finally:
        with suppress(OSError):  # the next command then does it
            undo_unfinished(study)


def set_aside(study: Study, batch: str) -> None:
    """Takes a batch out of the data, to where the undoing finds it."""
    if (study.raw / batch).is_dir():
        study.outgoing.mkdir(exist_ok=True)
        (study.raw / batch).rename(study.outgoing / batch)


def undo_unfinished(study: Study) -> None:
    """Touches only the records, the batches that came or went, and the copies that DVC made of the new files."""
    before, note = study.records_before, study.records_before / "state.json"
    state = read_json(note) if note.is_file() else None
    if state and state["version"] == data_version(study):
        new = [study.raw / batch for batch in {*_batches(study)} - {*state["batches"]}]
        if new:
            logger.info("Undoing a change of the data that was cut short")
            files = [*(file for batch in new for file in batch.rglob("*")), *(study.raw / name for name in FILES)]
            _delete_cached_copies(study, files, since=note.stat().st_mtime)
        for batch in new:
            shutil.rmtree(batch)
        for batch in study.outgoing.glob("*"):
            if not (study.raw / batch.name).exists():
                batch.rename(study.raw / batch.name)
        for name in FILES:
            (study.raw / f".{name}.draft").unlink(missing_ok=True)
            was, now = before / name, study.raw / name
            if not was.is_file():
                now.unlink(missing_ok=True)
            elif not now.is_file() or was.read_bytes() != now.read_bytes():
                with replacing(now) as draft:
                    shutil.copyfile(was, draft)
    note.unlink(missing_ok=True)
    for scratch in (before, study.outgoing, *study.raw.parent.glob(".incoming-*"), *study.local.glob("unpacked-*")):
        shutil.rmtree(scratch, ignore_errors=True)


def _delete_cached_copies(study: Study, files: list[Path], since: float) -> None:
    """They may be what has filled the disk. An older copy belongs to another version."""
    cache = cache_of(study)
    cache.delete_unfinished()
    copies = [cache.path(file_digest(file, "md5")) for file in files if file.is_file()]
    for copy in (*copies, *cache.folder.glob("??/*.dir")):
        if copy.is_file() and copy.stat().st_mtime > since:
            copy.unlink()


def _batches(study: Study) -> list[str]:
    return [folder.name for folder in study.raw.glob("batch-*")]
