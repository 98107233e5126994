"""Putting a model to work."""

import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr.cli.output import AsJson, current_study, print_json, print_table
from cxr.process.memory import keep_freed_memory
from cxr.process.progress import logger

if TYPE_CHECKING:
    from cxr.model.folder import ModelSpec

FILES_WORTH_A_GPU = 50  # a CPU scores fewer before CUDA has started

app = typer.Typer()
Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Image files, or folders of them.")]
Ref = Annotated[str, typer.Option(metavar="REF", help="An alias, a version or a model folder.")]


@app.command(epilog="Example: cxr predict /exports/today --out scores.csv --explain overlays")
def predict(
    paths: Paths,
    model: Ref = "champion",
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write here, not to standard output.")] = None,
    explain: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a Grad-CAM overlay of each.")] = None,
    dicom: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the results as DICOM, for a PACS.")] = None,
) -> None:
    """Score images. One that is unreadable, or unlike the training data, gets a status and no score."""
    if out and out.suffix.lower() != ".csv":
        raise typer.BadParameter("must end in .csv", param_hint="--out")
    for option, folder in {"--explain": explain, "--dicom": dicom}.items():
        if folder and folder.exists() and not folder.is_dir():
            raise typer.BadParameter("must be a folder", param_hint=option)
    from tqdm import tqdm

    from cxr.files import csv_text, replacing
    from cxr.model.result_files import write_results
    from cxr.model.sources import files_to_score
    from cxr.promotion.loading import following

    keep_freed_memory()
    files, skipped = files_to_score(paths, out)
    loaded = following(model, "cpu" if len(files) < FILES_WORTH_A_GPU else None)()
    _warn_about(loaded.spec)
    with ExitStack() as held:  # first, so that a table that cannot be written costs no scoring
        table = (
            held.enter_context(held.enter_context(replacing(out)).open("w", encoding="utf-8", newline=""))
            if out
            else sys.stdout
        )
        scores = loaded.scores_of(tqdm(files, "scoring", leave=False, delay=2, disable=None))
        table.write(csv_text(scores))
    counts = Counter({"scored": 0})
    counts.update(
        own.partition(":")[0] for own in scores["status"][:: len(loaded.spec.findings)].replace("ok", "scored")
    )
    if explain or dicom:
        counts.update(write_results(loaded, files, scores, explain, dicom))
    counts.update({f"passed over ({reason})": count for reason, count in skipped.items()})
    logger.info(", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()))


@app.command(epilog="Example: cxr serve --port 8080")
def serve(
    model: Ref = "champion",
    host: Annotated[str, typer.Option(help="Any other address lets others in, without a password.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 5001,
    max_megabytes: Annotated[int, typer.Option(min=1, help="A larger request is refused.")] = 50,
) -> None:
    """Score images over HTTP with MLflow's scoring server, until Ctrl-C. It follows promotions and rollbacks."""
    if not host.strip():
        raise typer.BadParameter("must name an address; 0.0.0.0 means all", param_hint="--host")
    from cxr.promotion.loading import following
    from cxr.services.mlflow import scoring_server

    keep_freed_memory()
    with scoring_server.listen(host, port) as listener:
        current = following(model)
        first = current()
        _warn_about(first.spec)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/invocations"
        print(f"Serving version {first.version} at {address}", flush=True)
        logger.info("Each answer names the version that gave it. Stop with Ctrl-C.")
        scoring_server.serve(current, listener, max_megabytes)


@app.command(epilog="Example: cxr export --model 3 --out pneumonia.onnx")
def export(
    model: Ref = "champion",
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Named after the model by default.")] = None,
    folder: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the model folder instead.")] = None,
) -> None:
    """Write a model as ONNX, with its threshold and preprocessing in FILE.json."""
    if folder and out:
        raise typer.BadParameter("give either --out FILE or --folder DIR")
    if folder:
        from cxr.promotion.model_copies import export_folder

        export_folder(model, folder)
        print(folder)
        return
    if out and out.suffix.lower() != ".onnx":
        raise typer.BadParameter("must end in .onnx", param_hint="--out")
    from cxr.model.onnx_export import export_onnx
    from cxr.promotion.loading import load_model

    loaded = load_model(model)
    _warn_about(loaded.spec)
    out = out or Path(f"cxr-{loaded.spec.task}-{loaded.digest[:8]}.onnx")
    print(out, export_onnx(loaded, out), sep="\n")


@app.command(epilog="Example: cxr monitor /exports/april --labels april.xlsx")
def monitor(
    paths: Paths,
    labels: Annotated[Path | None, typer.Option(metavar="TABLE", help="Or else class folders, if any.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare images with the champion's reference. It adds nothing to the study and trains nothing."""
    study = current_study()
    from pydantic import SecretStr

    from cxr.flows.server import prefect_api

    with prefect_api(study) as wait_for_prefect:
        from cxr.flows.monitor import monitor as monitor_flow
        from cxr.flows.privacy import with_cause
        from cxr.reports.figures import synthetic_note

        wait_for_prefect()
        # A path may name a patient, and Prefect records every parameter that is no secret.
        secrets = [SecretStr(str(path.absolute())) for path in paths]
        table = SecretStr(str(labels.absolute())) if labels else None
        monitored = with_cause(lambda: monitor_flow(str(study.root), secrets, table))
    watch = monitored.watch
    if as_json:
        print_json(watch.model_dump(mode="json") | {"page": str(monitored.page)})
        return
    synthetic = synthetic_note(watch.synthetic)
    print(f"Version {watch.version} on {watch.images:,} images: {watch.result}{synthetic}. {watch.sentence}\n")
    print_table([[check.title, check.result, check.finding] for check in watch.checks])
    if watch.unreadable or watch.left_out:
        print(f"\nNot counted: {watch.unreadable:,} unreadable, and {watch.left_out:,} files that are no radiograph")
    print(f"\nPage: {monitored.page}")


def _warn_about(spec: "ModelSpec") -> None:
    if spec.synthetic:
        logger.warning("this model was trained on synthetic phantoms.")
    if spec.set_aside:
        logger.warning(f"this model says nothing of {', '.join(spec.set_aside)}.")
    if spec.guard is None:
        logger.warning("this model has no guard, so it scores most pictures, radiograph or not.")
