"""Reviews and decisions."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr.cli.output import AsJson, current_study, open_study, print_json, print_review, print_table

if TYPE_CHECKING:
    from cxr.promotion.decision_log import Decision

app = typer.Typer()

Version = Annotated[int, typer.Argument(min=1)]
By = Annotated[str, typer.Option(metavar="NAME", help="Who decides.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. It stays in the log for good, so name no patient.")]


@app.command()
def review(
    version: Annotated[int | None, typer.Argument(min=1, help="By default the challenger, or else the newest.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the gate's verdict on a version, redoing the review if anything changed."""
    study = current_study()
    from cxr.intake.recovery import recover
    from cxr.promotion.review import review_now

    with study.exclusively():
        recover(study)
        reviewed = review_now(study, version)
    if as_json:
        shown = {"version", "synthetic", "verdict_under_old_labels", "cautions", "basis", "hit_rates"}
        record = reviewed.review.model_dump(include=shown)
        print_json(reviewed.review.judgement.model_dump() | record | {"page": str(reviewed.page)})
    else:
        print_review(reviewed)


@app.command(epilog="Example: cxr approve 3 --by 'Review board' --reason 'Minutes of 4 March, item 2'")
def approve(
    version: Version,
    by: By,
    reason: Reason,
    override: Annotated[
        bool, typer.Option("--override", help="Approve although it did not pass, or was turned down.")
    ] = False,
) -> None:
    """Make a reviewed version the champion."""
    study = current_study()
    from cxr.promotion import decisions

    _print_decision(decisions.approve(study, version, by, reason, override))


@app.command(epilog="Example: cxr restore 3 ~/version-3")
def restore(
    version: Version, folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]
) -> None:
    """Make a study with the data, settings and outputs of a version."""
    study = current_study()
    from cxr.promotion.restore import restore_version

    commit = restore_version(study, version, folder)
    print(f"{folder} is version {version}, from commit {commit[:7]}. To train it again, there: dvc repro --force")


@app.command()
def reject(version: Version, by: By, reason: Reason) -> None:
    """Record that a version is not to be promoted."""
    study = current_study()
    from cxr.promotion import decisions

    _print_decision(decisions.reject(study, version, by, reason))


@app.command()
def rollback(
    by: By,
    reason: Reason,
    leave_none: Annotated[bool, typer.Option("--leave-none", help="Withdraw the first champion too.")] = False,
) -> None:
    """Restore the champion before this one."""
    study = current_study()
    from cxr.promotion import decisions

    _print_decision(decisions.roll_back(study, by, reason, leave_none))


@app.command()
def history(as_json: AsJson = False) -> None:
    """Show every decision: who, when, why and on which evidence."""
    study = current_study()
    from cxr.promotion.decision_log import reconciled_log
    from cxr.services.mlflow.registry import Registry

    with Registry.of(study) as registry:
        decisions = reconciled_log(study, registry).decisions
    if as_json:
        print_json([decision.model_dump() for decision in decisions])
        return
    for decision in decisions:
        _print_decision(decision)
    if not decisions:
        print("No decision has been taken.")


@app.command()
def versions(as_json: AsJson = False) -> None:
    """Show every version side by side: its data, figures, verdict and decision. Its page has a plot."""
    from cxr.reports.figures import figure, synthetic_note
    from cxr.reports.versions import FIGURES

    study = open_study()
    rows = study.versions()
    if as_json or not rows:
        print_json([row.model_dump() for row in rows]) if as_json else print("There is no version yet. Next: cxr run")
        return
    table = [["Version", "Made", "Data", "Development", "Test", *FIGURES.values(), "Verdict", "State"]]
    for row in rows:
        sizes = (f"{size:,}" for size in (row.images["train"] + row.images["val"], row.images["test"]))
        figures = (figure(row.figure(key).value, key) for key in FIGURES)
        name, state = (
            f"{row.version}{synthetic_note(row.synthetic)}",
            row.state + ", by override" * bool(row.decision and row.decision["override"]),
        )
        table.append([name, row.made[:10], row.data_version[:8], *sizes, *figures, row.verdict or "none", state])
    print_table(table)
    print(f"\nEach was measured on the test images of its own time. Page: {study.root / 'outputs/versions.html'}")


def _print_decision(decision: "Decision") -> None:
    verb = {"approve": "approved", "reject": "rejected", "rollback": "rolled back"}[decision.action]
    override = ", as an OVERRIDE of the gate" if decision.override else ""
    # Quoted, so that a line break in the text cannot pass for another entry.
    print(f"{decision.number}. {decision.when}: version {decision.version} {verb} by {decision.by!r}{override}")
    print(f"   Reason: {decision.reason!r}")
    if decision.review:
        names = ("weights", "data", "labels", "split", "policy")
        hashes = ", ".join(f"{name} {str(decision.evidence[name])[:8]}" for name in names)
        print(f"   Evidence: verdict {decision.verdict} in MLflow run {decision.review}; {hashes}")
    for caution in decision.cautions:
        print(f"   Caution: {caution}")
    print(f"   Champion: {f'version {decision.champion}' if decision.champion else 'none'}")
