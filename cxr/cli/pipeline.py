"""Making and running a study."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr.cli.output import AsJson, current_study, found_study, open_study, print_json, print_review, print_table
from cxr.errors import NoSuchStage
from cxr.process.progress import logger

if TYPE_CHECKING:
    from cxr.promotion.outcome import Outcome

app = typer.Typer()


class Preset(StrEnum):
    pneumonia = "pneumonia"
    covid = "covid"
    tuberculosis = "tuberculosis"
    findings = "findings"
    custom = "custom"
    demo = "demo"


@app.command(epilog="Example: cxr init tb-study --preset tuberculosis")
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    preset: Annotated[Preset, typer.Option(help="The task. The demo comes with synthetic phantoms.")],
) -> None:
    """Make a study."""
    import shlex

    from cxr.intake.new_study import create_study
    from cxr.recipes import backbones_in_use

    for backbone in backbones_in_use(create_study(folder, preset.value).settings):
        logger.info(f"Training starts from {backbone}, which `cxr run` or `cxr weights` downloads once.")
    then = "cxr run" if preset is Preset.demo else "cxr data add FOLDER"
    print(f"Made the study {folder}. Its settings are in params.yaml. Next: cd {shlex.quote(str(folder))} && {then}")


@app.command(epilog="Example: cxr run -S train.epochs=20 -S 'train.recipes=[finetune, pneumonia-cnn]'")
def run(
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage of dvc.yaml.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("-S", "--set-param", metavar="KEY=VALUE", help="Edit params.yaml first.")
    ] = None,
) -> None:
    """Run the stages that are stale, then register, review and promote."""
    for assignment in assignments or []:
        if "=" not in assignment:
            raise typer.BadParameter(f"{assignment!r} is not KEY=VALUE", param_hint="-S")
    study = open_study()
    try:
        outcome = study.run(until, assignments or [])
    except NoSuchStage as error:
        raise typer.BadParameter(str(error), param_hint="--until") from error
    if outcome:
        _print_outcome(outcome)
    else:
        print(f"Up to date through {until}. The results are in {study.root / 'outputs'}")


@app.command(epilog="Example, in a study of the new site's images: cxr recalibrate ~/first-hospital")
def recalibrate(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A model folder, another study (its champion), an alias or a version."),
    ],
) -> None:
    """Set an existing model's calibration and threshold on this study's patients, and review it. It trains nothing."""
    study = current_study()
    import json

    from cxr.promotion.model_copies import lasting_folder
    from cxr.stages.starting_models import check_before_recalibrating

    folder, before = lasting_folder(model), study.settings.train.recipes
    check_before_recalibrating(study, folder)
    if before != ["recalibrate"]:
        logger.info(f"Later runs recalibrate too. To train again: cxr run -S 'train.recipes=[{', '.join(before)}]'")
    entry = folder.relative_to(study.home) if folder.is_relative_to(study.home) else folder
    run(assignments=["train.recipes=[recalibrate]", f"recalibrate.model={json.dumps(str(entry))}"])


def _print_outcome(outcome: "Outcome") -> None:
    review = outcome.reviewed.review
    print_review(outcome.reviewed)
    print(f"Champion: {f'version {outcome.champion}' if outcome.champion else 'none yet'}")
    if outcome.decision is None:
        override = " --override" if review.judgement.verdict != "pass" or review.objections else ""
        print(
            f"Version {review.version} waits for a decision: "
            f"cxr approve {review.version} --by NAME --reason TEXT{override}, or cxr reject"
        )
    elif outcome.champion != review.version:
        print(f"Version {review.version} has been decided on before. See: cxr history")
    print("Runs and models: cxr ui")


@app.command()
def status(as_json: AsJson = False) -> None:
    """Show the data version, stale stages, device, champion, challenger and schedule."""
    facts = open_study().status()
    if as_json:
        print_json(facts)
        return
    modified = " (data/ differs from it: dvc pull)" if facts["data_modified"] else ""
    verdict = f"{facts['verdict']}, at the last review of version {facts['verdict_on']}"
    rows = [
        ["Model", facts["model"]],
        ["Data version", (facts["data_version"] or "no images yet") + modified],
        ["Stale stages", "a run is in progress" if facts["running"] else ", ".join(facts["stale"]) or "none"],
        ["Device", facts["device"]],
        *([role.title(), f"version {facts[role]}" if facts[role] else "none"] for role in ("champion", "challenger")),
        ["Verdict", verdict if facts["verdict"] else "none"],
        ["Schedule", facts["schedule"] or "none"],
        *(["Remote", f"{name} may hold a withdrawn patient: cxr data purge"] for name in facts["unpurged"]),
    ]
    print_table(rows)


@app.command(epilog="Example, for a host without a network: HF_HUB_CACHE=/media/usb/hub cxr weights")
def weights() -> None:
    """Download the pretrained weights that train.recipes needs, and list their files."""
    study = current_study()
    from cxr.networks.architecture import own_function
    from cxr.networks.pretrained import locate
    from cxr.recipes import backbones_in_use
    from cxr.stages.starting_models import is_model_folder

    in_use = backbones_in_use(study.settings)
    entries = [entry for entry in in_use if not (own_function(entry) or is_model_folder(study, entry))]
    for entry in entries:
        print(*locate(entry, study.home), sep="  ")
    if not entries:
        print("No recipe in train.recipes needs pretrained weights.")


@app.command(epilog="Example: cxr share --group radiology")
def share(
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its members may read and change everything.")
    ] = None,
    private: Annotated[bool, typer.Option("--private", help="Only the owner may, as in a new study.")] = False,
) -> None:
    """Open the study to a group of this machine's accounts, or close it again."""
    if private == bool(group):
        raise typer.BadParameter("give either --group NAME or --private")
    study = current_study()
    import shlex

    from cxr.intake.file_permissions import share as share_study

    with study.exclusively():
        share_study(study, group)
    if group:
        print(f"The members of {group} can use this study. Each must first tell git to trust it:")
        print(f"git config --global --add safe.directory {shlex.quote(str(study.root))}")
    else:
        print("Only the owner can enter this study.")


@app.command(hidden=True)
def stage(name: str) -> None:
    """Run one stage, as dvc.yaml does."""
    study = found_study()
    if name == "phantoms":  # the checkout's data/dvc.yaml makes what `cxr init` gives a study
        from cxr.files import write_text
        from cxr.intake.new_study import add_phantoms

        write_text(study.key, "Phantoms have no secrets. A fixed key keeps their ledger when they are drawn again.")
        add_phantoms(study)
    else:
        from cxr.stages.runner import run_stage

        run_stage(study, name)
