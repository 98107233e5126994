"""Changing a study's data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr.cli.output import current_study, found_study, open_study, print_table
from cxr.process.progress import logger

if TYPE_CHECKING:
    import pandas as pd

    from cxr.intake.batch import Imported
    from cxr.labels.tables.label_table import LabelTable
    from cxr.labels.task import Task
    from cxr.study import Study

app = typer.Typer(no_args_is_help=True)
MOST_LISTED = 20

External = Annotated[
    str | None, typer.Option(metavar="NAME", help="Keep the images out of training, as a test set of this name.")
]


@app.command(epilog="Example: cxr data add /exports/march --labels march.xlsx")
def add(
    source: Annotated[
        Path, typer.Argument(metavar="SRC", help="A folder, or a zip or tar archive. It is never changed.")
    ],
    labels: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help="A CSV, TSV or Excel table. Without one, folders name the classes."),
    ] = None,
    external: External = None,
) -> None:
    """Copy images into the study, and version them with DVC."""
    _print_import(found_study(), open_study().add_data(source, labels, external))


@app.command(epilog="Example: cxr data fetch kermany")
def fetch(
    name: str,
    external: External = None,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Another address of the same archive.")] = None,
) -> None:
    """Download a public set, check it, and add it."""
    study = current_study()
    from cxr.intake.changes import add_images
    from cxr.intake.fetch import downloaded

    with downloaded(study, name, mirror) as archive:
        _print_import(study, add_images(study, archive, external=external))


@app.command(epilog="Example: cxr data labels second-reading.csv --by 'Second reader' --reason 'Confirmed by CT'")
def labels(
    table: Path,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
    by: Annotated[str, typer.Option(metavar="NAME", help="Who corrected them. By default your account.")] = "",
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. A review shows it beside each test label.")] = "",
) -> None:
    """Correct labels from a table. Images that it does not name are left alone."""
    from cxr.labels.readings import in_words

    study, corrected = found_study(), open_study().correct_labels(table, by, reason, dry_run)
    _print_table_notes(study, corrected.table)
    if len(shown := corrected.changes.query("field != 'boxes'")):
        print_table([["Image", "Field", "Was", "Is"], *shown.map(in_words).replace("", "(none)").to_numpy().tolist()])
    _print_waiting(study, corrected.changes.query("field == 'label'")["after"])
    _print_list("Rows that match no image", corrected.without_image, most=None)
    count = corrected.changes["path"].nunique()
    print(f"Images that would change: {count:,}" if dry_run else f"Images changed: {count:,}. Next: cxr run")


@app.command()
def recheck(shown: Annotated[int, typer.Option(min=1, max=2000, help="How many the page pictures.")] = 100) -> None:
    """List the development images whose labels are most likely wrong, as a page and a worksheet."""
    found = open_study().recheck(shown)
    doubted = (found.images["doubt"] > 0.5).sum()
    print(f"Of {len(found.images):,} development images, {doubted:,} look more like the other class.")
    print(f"Page: {found.page}\nWorksheet: {found.worksheet}")
    print("Correct the labels in it, then: cxr data labels WORKSHEET --by NAME --reason TEXT")


@app.command(epilog="Example: cxr data remove --patient 00712 --reason 'consent withdrawn'")
def remove(
    patient: Annotated[str, typer.Option(metavar="ID")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept with the data, so name nobody.")],
) -> None:
    """Withdraw a patient for good: from the data, the caches and later imports."""
    study = current_study()
    from cxr.intake.withdrawal.remove import remove_patient

    withdrawal = remove_patient(study, patient, reason)
    done = "This patient is already withdrawn" if withdrawal.was_withdrawn else f"Images removed: {withdrawal.images:,}"
    print(f"{done}. Later imports will leave this patient out.")
    if withdrawal.other_ids:
        print(f"Among them are copies of their pictures filed under: {', '.join(withdrawal.other_ids)}")
    if withdrawal.similar_ids:
        print(
            f"NOT removed, in case it is someone else: {', '.join(withdrawal.similar_ids)}. If not, remove that id too."
        )
    print(f"Model versions fitted or tuned on them: {', '.join(map(str, withdrawal.versions)) or 'none'}")
    remotes = ", ".join(f"{name} ({url})" for name, url in withdrawal.remotes.items())
    print(f"DVC remotes that still hold whatever was pushed to them: {remotes or 'none'}")
    print(f"Next: {'cxr data purge && ' * bool(remotes)}cxr run")


@app.command(epilog="Example: cxr data purge vault")
def purge(
    names: Annotated[list[str] | None, typer.Argument(metavar="[REMOTE]...", help="By default all.")] = None,
) -> None:
    """Erase every withdrawn patient from DVC's remotes, in every version. Nothing else is deleted."""
    study = current_study()
    from cxr.intake.recovery import recover
    from cxr.intake.withdrawal.erasure import purge_remote
    from cxr.services.dvc.repo import remotes

    with study.exclusively():
        recover(study)
        names = names or list(remotes(study))
        for name in names:
            print(f"Files deleted from {name}: {purge_remote(study, name):,}")
    print("Next, so that clones learn of it: git push" if names else "The study has no DVC remote.")


@app.command(name="list")
def list_() -> None:
    """Show the batches."""
    study = current_study()
    from cxr.cohort.records import Records
    from cxr.intake.drop_batch import list_batches

    _print_batches(list_batches(Records.read(study.raw)))


@app.command(epilog="Example: cxr data drop batch-0003")
def drop(name: Annotated[str, typer.Argument(metavar="NAME", help="A batch, or an external set.")]) -> None:
    """Take a batch or an external set out of the study. Its patients keep their splits if they return."""
    study = current_study()
    from cxr.intake.drop_batch import drop_batches

    _print_batches(drop_batches(study, name))
    print("Dropped. Earlier versions of the data keep these images. Next: cxr run")


def _print_batches(batches: "pd.DataFrame") -> None:
    rows = [[row.batch, row.added, f"{row.images:,}", row.external] for row in batches.itertuples()]
    print_table([["Batch", "Added", "Images", "External set"], *rows])


def _print_list(title: str, items: list[str], most: int | None = MOST_LISTED) -> None:
    if items:
        print(f"{title}: {len(items):,}", *items[:most], sep="\n  ")
    if most and len(items) > most:
        print(f"  and {len(items) - most:,} more, which `cxr run` lists in outputs/excluded.csv")


def _print_table_notes(study: "Study", table: "LabelTable") -> None:
    print(f"Columns of {table.name}: " + ", ".join(f"{field} = {name!r}" for field, name in table.headings.items()))
    if "reader" in table.headings:
        print(f"Several readers of one image are combined by task.readers, which is {study.settings.task.readers}.")
    if boxes := int((table.rows["boxes"] != "").sum()):
        print(f"Boxes: {boxes:,}.{' They take no finding out of any label.' * table.has_only_boxes}")
    if "patient" not in table.headings and table.other_headings and not table.layout:
        others = ", ".join(map(repr, table.other_headings[:MOST_LISTED]))
        print(f"None is known to name the patient. If one of {others} does, set data.columns.patient and add it again.")
    for field, texts in table.unread.items():
        example = f"{texts.iloc[0]!r} in line {texts.index[0]}"
        print(f"Values of {field} that could not be read, and count as unknown: {len(texts):,}, such as {example}")


def _print_waiting(study: "Study", labels: "pd.Series") -> None:
    from cxr.labels.task import Task
    from cxr.reports.advice import waiting_labels

    if text := waiting_labels(labels, Task(study.settings.task)):
        print(text)


def _print_labels(images: "pd.DataFrame", task: "Task") -> None:
    from cxr.labels.readings import in_words

    kinds = {1: "positive", 0: "negative"}
    settled = [
        f"  {count:>7,}  {kinds.get(label, 'not used' if text else 'pending')}: {in_words(text) or 'no label yet'}"
        for (label, text), count in images.value_counts(["label", "label_text"]).items()
        if not (text and task.waits(text) and task.undecided_in(text))
    ]
    for line in settled[:MOST_LISTED]:
        print(line)
    if len(settled) > MOST_LISTED:
        print(f"  and {len(settled) - MOST_LISTED:,} more labels, which `cxr run` lists in outputs/audit.html")


def _print_findings(images: "pd.DataFrame", task: "Task") -> None:
    from cxr.audit.summary import CLASSES

    if len(images):
        print(*(f"{name.capitalize():>10}" for name in CLASSES), " Finding")
        for finding in task.findings:
            print(*(f"{(images[finding.column] == label).sum():>10,}" for label in CLASSES.values()), "", finding.name)


def _print_import(study: "Study", result: "Imported") -> None:
    from cxr.cohort.records import Records
    from cxr.journal.entries import Journal
    from cxr.labels.task import Task
    from cxr.reports.advice import advice_before_splitting, findings_left_out
    from cxr.services.dvc.files import data_version
    from cxr.study import artifacts

    settings = study.settings
    for table in result.tables:
        _print_table_notes(study, table)
    print(f"Images added: {len(result.added):,}")
    task = Task(settings.task)
    (_print_findings if task.has_several else _print_labels)(result.added, task)
    _print_waiting(study, result.added["label_text"])
    if left_out := findings_left_out(result.added, task):
        logger.warning(left_out)
    given = result.added["given_split"].value_counts()
    counts = {
        **{f"In a given {split} folder": count for split, count in given.items() if split},
        "Images already in the study": result.known,
        "Labels or details new for those": result.newly_labelled,
        "Images of withdrawn patients, left out": result.withdrawn,
        **{f"Not copied ({reason})": count for reason, count in result.skipped.items()},
    }
    for title, count in counts.items():
        if count:
            print(f"{title}: {count:,}")
    _print_list("Images without a row in the table", result.without_row)
    _print_list("Rows that match no image", result.without_image)

    was_split = Journal(study).entries("splits") or artifacts.LEDGER.at(study).exists()
    if not was_split and (advice := advice_before_splitting(Records.read(study.raw), settings)):
        logger.info(advice)
    for batch in set(result.added["batch"]):
        print(f"To take them out again: cxr data drop {batch}")
    print(f"Data version: {data_version(study)}. Next: cxr run")
