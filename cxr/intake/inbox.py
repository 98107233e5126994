"""Taking in what has arrived in a folder. The folder is only read, and a file is taken again if it changes."""

import os
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from cxr.data.folders import list_files, why_never_an_image
from cxr.data.sheets import is_sheet
from cxr.errors import CxrError, PassingFault
from cxr.files import read_json, value_digest, write_json
from cxr.intake.batch import import_batch
from cxr.intake.changes import label_pending, new_data_version
from cxr.intake.sources import as_folder
from cxr.study import Study

UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp")
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")


@dataclass(frozen=True)
class _Delivery:
    """An archive, a folder with a sheet of its own, or all the rest of the inbox."""

    source: Path
    files: list[Path]


def take_inbox(study: Study) -> int:
    """Returns how many deliveries were refused. Each stays, and is tried again at the next run."""
    inbox, memory = study.inbox, study.local / "inbox.json"
    if inbox is None:
        return 0
    if not inbox.is_dir():
        raise PassingFault(f"The inbox {inbox} is not there. Make or mount it, or change automation.inbox.")
    marks = {file: mark for file in list_files(inbox, study.raw) if (mark := _mark(file, inbox))}
    taken = set(read_json(memory) if memory.is_file() else []) & {mark for mark, _ in marks.values()}
    settled_before, refused = time.time() - study.settings.automation.settle_seconds, 0
    for delivery in _deliveries(inbox, list(marks)):
        new = [file for file in delivery.files if marks[file][0] not in taken]
        ready = [
            file for file in new if marks[file][1] <= settled_before and not file.name.lower().endswith(UNFINISHED)
        ]
        # A sheet and its images go in together.
        ready = [] if ready != new and (delivery.source != inbox or any(map(is_sheet, new))) else ready
        if ready != new:
            print(f"Left for the next run, as still being written: {len(new) - len(ready):,} files", file=sys.stderr)
        try:
            _take(study, delivery.source, ready)
        except PassingFault:
            raise
        except CxrError as error:
            print(f"error: {delivery.source} was not taken in: {error}", file=sys.stderr)
            refused += 1
            continue
        taken |= {marks[file][0] for file in ready}
        write_json(memory, sorted(taken))
    return refused


def _mark(file: Path, inbox: Path) -> tuple[str, float] | None:
    """A hash that changes with the file, and when that last happened. A copy may keep an old modification time."""
    try:
        facts = file.stat()
    except FileNotFoundError:  # renamed since it was listed
        return None
    mark = value_digest([os.fspath(file.relative_to(inbox)), facts.st_size, facts.st_mtime_ns])[:20]
    return mark, facts.st_ctime


def _deliveries(inbox: Path, files: list[Path]) -> list[_Delivery]:
    tops: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        tops[inbox / file.relative_to(inbox).parts[0]].append(file)
    own = {
        top: members
        for top, members in sorted(tops.items())
        if (top.name.lower().endswith(ARCHIVES) if members == [top] else any(map(is_sheet, members)))
    }
    rest = [file for top, members in tops.items() if top not in own for file in members]
    return [*(_Delivery(top, members) for top, members in own.items()), _Delivery(inbox, rest)]


def _take(study: Study, source: Path, files: list[Path]) -> None:
    if not (files := [file for file in files if not why_never_an_image(file.relative_to(source.parent).as_posix())]):
        return
    if all(map(is_sheet, files)):
        for sheet in files:
            print(f"Labelled from {sheet.name}: {label_pending(study, sheet):,} images", file=sys.stderr)
        return
    with new_data_version(study), as_folder(source, study) as folder:
        files = files if folder == source else list_files(folder)
        sheets = [
            file for file in files if is_sheet(file) and not why_never_an_image(file.relative_to(folder).as_posix())
        ]
        added = len(import_batch(study, folder, sheets, files=files).added)
    print(f"Taken in from {source}: {added:,} new images", file=sys.stderr)
