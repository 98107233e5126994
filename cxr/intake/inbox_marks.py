"""Remembering which of the inbox's files have been taken in."""

import os
from pathlib import Path

from cxr.files import file_digest, read_json, value_digest, write_json
from cxr.labels.tables.sheets import is_sheet
from cxr.study import Study

ARCHIVES = {".zip": "zip", ".tar": "tar", ".tar.gz": "gztar", ".tgz": "gztar", ".tar.xz": "xztar", ".tar.bz2": "bztar"}


def mark_of(path: Path, inbox: Path) -> str:
    """It changes when the file does."""
    facts = path.stat()
    # File names repeat, so a sheet that was only touched, or restored from a backup, must not count as new.
    state = file_digest(path) if is_sheet(path) else [facts.st_size, int(facts.st_mtime)]
    return value_digest([os.fspath(path.relative_to(inbox)), state])[:20]


def taken_marks(study: Study) -> set[str]:
    memory = study.local / "inbox.json"
    return set(read_json(memory) if memory.is_file() else [])


def note_taken(study: Study, marks: set[str]) -> None:
    write_json(study.local / "inbox.json", sorted(taken_marks(study) | marks))
