"""Taking in what has arrived in a folder. A file is taken again if it changes."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from cxr.cohort.records import Records
from cxr.errors import CxrError, PassingFault
from cxr.files import list_files
from cxr.intake.batch import import_batch
from cxr.intake.changes import correct_labels, new_data_version
from cxr.intake.inbox_marks import ARCHIVES, mark_of, note_taken, taken_marks
from cxr.intake.sources import as_folder
from cxr.intake.withdrawal.inbox_erasure import erase_from_inbox
from cxr.labels.folders import why_never_an_image
from cxr.labels.tables.label_table import read_label_table
from cxr.labels.tables.sheets import is_sheet
from cxr.labels.task import UNLABELLED, Task
from cxr.process.progress import logger
from cxr.study import Study

UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp")
REFUSED, WITHOUT_LABEL = "deliveries refused", "new images without a label"


@dataclass(frozen=True)
class _File:
    path: Path
    mark: str  # changes when the file does
    is_settled: bool


def take_inbox(study: Study) -> Counter[str]:
    """Counts what needs a person. A refused delivery stays, and is tried again at the next run."""
    inbox, trouble = study.inbox, Counter[str]()
    if inbox is None:
        return trouble
    if not inbox.is_dir():
        raise PassingFault(f"The inbox {inbox} is not there. Make or mount it, or change automation.inbox.")
    taken, waiting = taken_marks(study), 0
    for source, paths in _deliveries(inbox, list_files(inbox, study.raw, with_closed=True)).items():
        try:
            files = [file for path in paths if (file := _seen(study, path, inbox))]
            new = [file for file in files if file.mark not in taken]
            ready = [file for file in new if file.is_settled]
            has_sheet = any(is_sheet(file.path) for file in new)
            # A sheet and its images go in together, and one in the inbox itself may be for any delivery.
            if (ready != new and (has_sheet or source != inbox)) or (waiting and has_sheet and source == inbox):
                ready = []
            waiting += len(new) - len(ready)
            if abandoned := [file.path for file in ready if file.path.name.lower().endswith(UNFINISHED)]:
                raise CxrError(f"{abandoned[0]} was never finished. Send it again, or remove it.")
            if ready:
                # A new sheet is also for the images that came before it to the same place.
                images = [file.path for file in (files if has_sheet else ready) if not is_sheet(file.path)]
                sheets = [file.path for file in ready if is_sheet(file.path)]
                trouble[WITHOUT_LABEL] += _take(study, source, images, sheets)
                note_taken(study, {file.mark for file in ready})
        except PassingFault:
            raise
        except (CxrError, PermissionError) as error:
            logger.error(f"{source} was not taken in: {error}")
            trouble[REFUSED] += 1
    records = Records.read(study.raw) if taken_marks(study) != taken else Records.empty()
    if len(records.withdrawn):  # a hospital's export may send them again
        erase_from_inbox(study, records, records.withdrawn)
    if waiting:
        logger.info(f"Left for the next run, as still being written: {waiting:,} files")
    return +trouble


def _deliveries(inbox: Path, files: list[Path]) -> dict[Path, list[Path]]:
    """Each archive, each folder that has a sheet or cannot be read, and last all the rest."""
    tops: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        if not why_never_an_image(file.relative_to(inbox).as_posix()) and "lost+found" not in file.parts:
            tops[inbox / file.relative_to(inbox).parts[0]].append(file)

    def stands_alone(top: Path, members: list[Path]) -> bool:
        if members == [top]:
            return top.name.lower().endswith(tuple(ARCHIVES)) or top.is_dir()
        return any(map(is_sheet, members))

    own = {top: members for top, members in sorted(tops.items()) if stands_alone(top, members)}
    return own | {inbox: [file for top, members in tops.items() if top not in own for file in members]}


def _seen(study: Study, path: Path, inbox: Path) -> _File | None:
    try:
        changed, mark = path.stat().st_ctime, mark_of(path, inbox)
    except FileNotFoundError:  # renamed since it was listed
        return None
    # A copy may keep an old modification time, but not an old change time.
    return _File(path, mark, is_settled=time.time() - changed >= study.settings.automation.settle_seconds)


def _take(study: Study, source: Path, images: list[Path], sheets: list[Path]) -> int:
    """Returns how many of the new images have no label."""
    if not images:
        for sheet in sheets:
            _label_earlier_images(study, sheet)
        return 0
    with new_data_version(study), as_folder(source, study) as folder:
        if folder != source:
            inside = filter(is_sheet, list_files(folder))
            sheets = [file for file in inside if not why_never_an_image(file.relative_to(folder).as_posix())]
        added = import_batch(study, folder, sheets, part=images if folder == source else None).added
    unlabelled = int((added["label"] == UNLABELLED).sum())
    logger.info(f"Taken in from {source}: {len(added):,} new images, {unlabelled:,} without a label")
    return unlabelled


def _label_earlier_images(study: Study, sheet: Path) -> None:
    settings = study.settings
    if read_label_table(sheet, settings.data, Task(settings.task), correction=True).key_kind == "file":
        raise CxrError(
            f"{sheet.name} names files and no image lies beside it, so it could mean another month's. "
            "Put it with its images, or apply it yourself: cxr data labels TABLE"
        )
    changes = correct_labels(study, sheet, may_relabel=False, by="the inbox").changes
    logger.info(f"Labelled from {sheet.name}: {changes['path'].nunique():,} images")
