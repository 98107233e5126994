"""Erasing withdrawn patients from the inbox: their files, their members of archives, and their rows in sheets."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from cxr.cohort.description import describe_images, patients_of, patients_of_rows
from cxr.cohort.records import Records
from cxr.cohort.withdrawn import Withdrawn
from cxr.errors import CxrError
from cxr.files import delete_with_empty_folders, list_files, replacing
from cxr.intake.archives import unpack
from cxr.intake.inbox_marks import ARCHIVES, mark_of, note_taken, taken_marks
from cxr.intake.sources import survey
from cxr.labels.tables.join import join
from cxr.labels.tables.label_table import LabelTable, read_label_table
from cxr.labels.tables.sheets import delete_rows, is_sheet
from cxr.labels.task import Task
from cxr.process.progress import logger
from cxr.study import Study


def erase_from_inbox(study: Study, records: Records, withdrawals: pd.DataFrame) -> None:
    """Only an inbox inside the study is changed. What stays in another is named."""
    staying = describe_images(records, study.settings)["patient_id"]
    withdrawn = Withdrawn(withdrawals["fingerprint"], study.key, staying)
    is_own = study.inbox is not None and study.inbox.resolve().is_relative_to(study.root)
    try:
        holders = inbox_holders(study, withdrawn, erase=is_own)
    except (CxrError, OSError) as error:
        logger.warning(f"the inbox may still hold a withdrawn patient: {error}")
        return
    if holders and not is_own:
        advice = "cxr only reads this inbox. Clear these of withdrawn patients:"
        logger.warning("\n  ".join([advice, *map(str, holders)]))


def inbox_holders(study: Study, withdrawn: Withdrawn, erase: bool = False) -> list[Path]:
    inbox, taken = study.inbox, taken_marks(study)
    if inbox is None or not inbox.is_dir():
        return []
    files = [file for file in list_files(inbox, study.raw, with_closed=True) if file.is_file()]
    # A link may lead to someone's only copy.
    files = [file for file in files if file.parent.resolve().is_relative_to(inbox.resolve())]
    were_taken = {file for file in files if mark_of(file, inbox) in taken}
    holders = _clear(study, withdrawn, inbox, files, were_taken.__contains__, erase)
    if erase:
        note_taken(study, {mark_of(file, inbox) for file in were_taken.intersection(holders) if file.is_file()})
    return holders


def _clear(
    study: Study, withdrawn: Withdrawn, folder: Path, files: list[Path], was_taken: Callable[[Path], bool], erase: bool
) -> list[Path]:
    """Returns the files that held someone."""
    if not files:
        return []
    settings, task = study.settings.data, Task(study.settings.task)
    found = survey(folder, files).assign(batch="")
    found["path"] = found["source"]
    is_theirs = withdrawn.patients(patients_of(found, settings), found["issuer"]) | withdrawn.files(found["sha256"])
    images = found[found["skipped"] == ""]

    def naming(table: LabelTable, some: pd.DataFrame) -> pd.Series:
        return ~table.rows["line"].isin(join(table, some, task, []).unmatched["line"])

    lines: dict[Path, tuple[LabelTable, set[int]]] = {}
    for sheet in filter(is_sheet, files):
        delivery = folder / sheet.relative_to(folder).parts[0] if sheet.parent != folder else folder
        beside = images.loc[[file.is_relative_to(delivery) for file in images["file"]]]
        with suppress(CxrError):  # no label table, or one that cannot be taken in either
            table = read_label_table(sheet, settings, task, correction=True)
            rows = table.rows.assign(key_kind=table.key_kind)
            by_id = withdrawn.patients(patients_of_rows(rows, settings), rows["issuer"])
            lines[sheet] = table, set(rows.loc[by_id, "line"])
            if not was_taken(sheet):  # or else the name may be a newer image's by now
                is_theirs[join(replace(table, rows=table.rows[by_id]), beside, task, []).labels.index] = True
            by_image = naming(table, beside[is_theirs[beside.index]])
            by_key = withdrawn.rows(rows, settings) & ~naming(table, beside)
            lines[sheet][1].update(rows.loc[by_image | by_key, "line"])

    # A report in a folder that holds only their images is theirs too.
    homes = is_theirs[images.index].groupby(images["file"].map(lambda file: file.parent)).all()
    their_folders = set(homes.index[homes.to_numpy(bool)]) - {folder}
    archives = [file for file in files if file.name.lower().endswith(tuple(ARCHIVES))]
    is_going = is_theirs | found["file"].map(lambda file: file.parent in their_folders)
    going = [file for file in found.loc[is_going, "file"] if file not in (*lines, *archives)]
    sheets = {sheet: (table, rows) for sheet, (table, rows) in lines.items() if rows}
    for file in going if erase else ():
        delete_with_empty_folders(file, folder)
    changed = [archive for archive in archives if _clear_archive(study, withdrawn, archive, erase)]
    for sheet, (table, rows) in sheets.items() if erase else ():
        if not delete_rows(sheet, table.grid, rows):
            logger.warning(f"cxr cannot change {sheet}. Delete these rows of it: {sorted(rows)}")
    return [*going, *changed, *sheets]


def _clear_archive(study: Study, withdrawn: Withdrawn, archive: Path, erase: bool) -> bool:
    with TemporaryDirectory(dir=study.local, prefix="unpacked-") as scratch:
        folder = Path(scratch, "members")
        folder.mkdir()
        try:
            unpack(archive, folder)
        except CxrError as error:
            logger.warning(f"{archive} was not searched for withdrawn patients: {error}")
            return False
        holders = _clear(study, withdrawn, folder, list_files(folder), lambda _: False, erase)
        if holders and erase:
            kind = next(kind for ending, kind in ARCHIVES.items() if archive.name.lower().endswith(ending))
            with replacing(archive) as draft:
                shutil.move(shutil.make_archive(f"{scratch}/packed", kind, folder), draft)
    return bool(holders)
