"""Copying a study's outputs to MLflow. Only aggregates and keyed hashes go, and calling twice changes nothing."""

import json
from importlib.metadata import version
from typing import Any

import mlflow
import pandas as pd
from mlflow.entities import Dataset, DatasetInput, InputTag

from cxr.data.manifest import read_manifest
from cxr.files import file_digest, read_csv, read_json, value_digest
from cxr.inference.model_folder import ModelSpec, model_digest, read_spec
from cxr.integrations.dvc_files import ingested_version, recorded_code_versions
from cxr.integrations.mlflow_packaging import log_model
from cxr.integrations.mlflow_runs import Runs
from cxr.integrations.mlflow_store import as_default_store, connected
from cxr.params import flattened
from cxr.source import package_digest
from cxr.study import RAW, Study
from cxr.training.recipes import sections_in_use

PROVENANCE, PROVENANCE_FORMAT = "provenance.json", 1


def track_training(study: Study) -> None:
    """A run for each recipe, and under a sweep's a run for each of its models."""
    summary = read_json(study.outputs / "training/fits.json")
    trials = _leaderboard(study).query("recipe == 'sweep'")
    with connected(study) as client:
        runs = Runs(study, client)
        for rank, fit in enumerate(summary["fits"]):
            content = [fit["weights_sha256"], fit["settings"]]
            if fit["recipe"] == "sweep":
                content.append(trials["cv_loss"].tolist())
            key = value_digest(content)[:16]
            tags = _tags(study, "training", key, fit["recipe"], summary["synthetic"])
            found = runs.finished(kind="training", key=key)
            run_id = found[0].info.run_id if found else _log_fit(runs, study, fit, tags | {"cxr.selected": rank == 0})
            if fit["recipe"] == "sweep":
                _log_trials(runs, trials, fit["settings"], tags | {"cxr.kind": "sweep", "mlflow.parentRunId": run_id})


def _log_fit(runs: Runs, study: Study, fit: dict[str, Any], tags: dict[str, object]) -> str:
    from cxr.reports import plots

    folder, recipe, synthetic = study.outputs / "training", fit["recipe"], bool(tags["cxr.synthetic"])
    history = read_csv(folder / "history.csv").query("recipe == @recipe").drop(columns="recipe").astype(float)
    curves = [
        (f"epoch.{name}", value, int(epoch))
        for epoch, row in history.set_index("epoch").iterrows()
        for name, value in row.items()
    ]
    validation = read_csv(folder / "validation.csv", label=int)
    cases = validation.assign(score=validation[recipe].astype(float), probability=0.5, predicted=0)
    files = {
        "loss.png": plots.learning_curves(history, synthetic),
        "validation_roc.png": plots.roc({recipe: cases}, synthetic, "Validation ROC"),
    }
    if recipe == "sweep":
        files |= {name: (study.outputs / name).read_bytes() for name in ("leaderboard.csv", "leaderboard.html")}
    with runs.logging(run_name(f"{recipe} {fit['weights_sha256'][:6]}", synthetic), tags) as run_id:
        figures = [(name, value, 0) for name, value in fit["metrics"].items()]
        runs.log(run_id, fit["settings"], [*curves, *figures], files)
        _log_data(runs, run_id, study)
    return run_id


def _log_trials(runs: Runs, trials: pd.DataFrame, settings: dict[str, Any], tags: dict[str, object]) -> None:
    """Only those that are missing, so an interrupted copy goes on under the same parent."""
    logged = {run.data.tags["cxr.rank"] for run in runs.finished(kind="sweep", key=tags["cxr.key"])}
    shared = {name: settings[name] for name in ("folds", "epochs", "batch_size", "lr", "seed", "precision")}
    figures = trials.filter(regex="^cv_|^val_|^(rank|parameters|trainable|depth|size_mb|latency_ms)$")
    for index, trial in trials.astype({"head": int, "rank": int}).iterrows():
        if str(trial["rank"]) not in logged:
            name = run_name(f"{trial['backbone']} head {trial['head']}", bool(tags["cxr.synthetic"]))
            with runs.logging(name, tags | {"cxr.rank": trial["rank"]}) as run_id:
                params = {"backbone": trial["backbone"], "head": trial["head"], **shared}
                runs.log(run_id, params, [(key, value, 0) for key, value in figures.loc[index].dropna().items()], {})


def _leaderboard(study: Study) -> pd.DataFrame:
    return pd.read_csv(study.outputs / "leaderboard.csv")


def track_candidate(study: Study) -> str:
    """A run for the calibrated model, with its evaluation. Returns the run's id."""
    spec = read_spec(study.model)
    key = value_digest([model_digest(study.model), file_digest(study.outputs / "evaluation.json")])[:16]
    with connected(study) as client:
        runs = Runs(study, client)
        if found := runs.finished(kind="candidate", key=key):
            return str(found[0].info.run_id)
        provenance = _provenance(study)
        files = _evaluation_files(study, spec) | {PROVENANCE: json.dumps(provenance, indent=1).encode()}
        figures = flattened(read_json(study.outputs / "metrics.json"))
        recipe = read_json(study.outputs / "training/fits.json")["fits"][0]["recipe"]
        tags = _tags(study, "candidate", key, recipe, spec.synthetic) | {
            "cxr.model": model_digest(study.model),
            "cxr.test_set": read_json(study.outputs / "evaluation.json")["test_set"],
        }
        with runs.logging(
            run_name(f"candidate {spec.weights_sha256[:6]} {spec.architecture}", spec.synthetic), tags
        ) as run_id:
            params = {"architecture": spec.architecture, **provenance["settings"]}
            runs.log(
                run_id,
                params,
                [(name, value, 0) for name, value in figures.items() if name != "synthetic"],
                files,
            )
            _log_data(runs, run_id, study)
            _log_model(study, run_id)
        return run_id


def _evaluation_files(study: Study, spec: ModelSpec) -> dict[str, bytes]:
    from cxr.reports import plots

    predictions = read_csv(study.outputs / "predictions.csv", label=int, probability=float, predicted=int)
    test = predictions.query("split == 'test'")
    groups = read_csv(study.outputs / "splits.csv").set_index("path")["group"]
    cases = test.assign(score=test["probability"], group=test["path"].map(groups))
    pictures = plots.evaluation_plots({spec.architecture: cases}, spec.synthetic)
    tables = {
        name: (study.outputs / name).read_bytes() for name in ("evaluation.json", "audit.json", "leaderboard.csv")
    }
    return {f"test_{name}.png": png for name, png in pictures.items()} | tables


def run_name(name: str, synthetic: bool) -> str:
    return f"{name} (synthetic)" if synthetic else name


def _tags(study: Study, kind: str, key: str, recipe: str, synthetic: bool) -> dict[str, object]:
    return {
        "cxr.kind": kind,
        "cxr.key": key,
        "cxr.recipe": recipe,
        "cxr.synthetic": synthetic,
        "cxr.data_version": ingested_version(study),
        "cxr.code_version": f"{version('cxr')}+{package_digest()}",
    }


def _log_data(runs: Runs, run_id: str, study: Study) -> None:
    dataset = Dataset(RAW, ingested_version(study), "local", json.dumps({"uri": RAW}))
    runs.client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "DVC")])])


def _provenance(study: Study) -> dict[str, Any]:
    """What a later review needs to say how this model differs from another."""
    splits = read_csv(study.outputs / "splits.csv")
    sections = {"task", "data", "split", "train", "threshold", *sections_in_use(study.settings)}
    settings = study.settings.model_dump(include=sections, exclude={"data": {"columns"}, "train": {"scheduler"}})
    return {
        "format": PROVENANCE_FORMAT,
        "settings": flattened(settings),
        "code": recorded_code_versions(study),
        "data_version": ingested_version(study),
        "last_batch": read_manifest(study.outputs / "manifest.csv")["batch"].max(),
        "images": {split: int(count) for split, count in splits["split"].value_counts().items()},
        "leaderboard": _leaderboard(study).astype(object).fillna("").to_dict("records"),
    }


def _log_model(study: Study, run_id: str) -> None:
    with as_default_store(study), mlflow.start_run(run_id):
        # Inside the block, whose end marks the run as finished.
        mlflow.set_tag("cxr.logged_model", log_model(study.model_name, study.model))
