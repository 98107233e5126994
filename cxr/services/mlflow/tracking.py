"""Copying a study's outputs to MLflow. Only aggregates and keyed hashes go, and calling twice changes nothing."""

import json
import re
from importlib.metadata import version
from typing import Any

import mlflow
import pandas as pd
from mlflow.entities import Dataset, DatasetInput, InputTag
from scipy.special import logit

from cxr import formats
from cxr.files import file_digest, value_digest
from cxr.labels.task import Task, cases_of, logit_column
from cxr.model.folder import ModelSpec, model_digest, read_spec
from cxr.recipes import sections_in_use
from cxr.services.dvc.files import ingested_version, recorded_code_versions
from cxr.services.mlflow.live_training import live_facts
from cxr.services.mlflow.packaging import log_model
from cxr.services.mlflow.runs import PROVENANCE, Runs
from cxr.services.mlflow.store import as_default_store
from cxr.study import RAW, Study, artifacts
from cxr.study.params import flattened
from cxr.versions import source_digest

NAMING = ("epochs", "batch_size", "lr", "patience", "seed", "precision", "augmentation", "mirror")


def track_training(study: Study) -> None:
    """A run for each recipe, and under it a run for each model that the recipe compared."""
    summary, leaderboard = artifacts.FITS.read(study), pd.read_csv(artifacts.LEADERBOARD.at(study))
    with Runs.of(study) as runs:
        _renew_metrics(runs)
        for rank, fit in enumerate(summary.fits):
            trials = leaderboard[leaderboard["recipe"] == fit.recipe].head(fit.trials)
            key = value_digest([fit.weights_sha256, fit.settings, *trials.get("cv_loss", [])])[:16]
            tags = _tags(study, key, fit.recipe, summary.synthetic)
            found = runs.finished(kind="training", key=key)
            run_id = found[0].info.run_id if found else _log_fit(runs, study, fit, tags | {"selected": rank == 0})
            if (live := live_facts(study, fit.recipe)[0]) and live != run_id and _is_running(runs, live):
                runs.client.delete_run(live)  # it gave the same weights as an earlier one
            if fit.trials:
                _log_trials(runs, trials, fit, run_id, tags)


def _renew_metrics(runs: Runs) -> None:
    """A training of cxr 0.2.0 gets its figures under today's names too, so that it stands in the same columns."""
    for run in runs.finished(kind="training"):
        lacking = [
            (_metric(key), own, 0) for key, own in run.data.metrics.items() if _metric(key) not in run.data.metrics
        ]
        if lacking and run.info.lifecycle_stage == "active":
            runs.log(run.info.run_id, {}, lacking, {})


def _is_running(runs: Runs, run_id: str | None) -> bool:
    running = runs.with_status("RUNNING", kind="training")
    return any((run.info.run_id, run.info.lifecycle_stage) == (run_id, "active") for run in running)


def _name(runs: Runs, fit: artifacts.FitSummary) -> str:
    """What differs from the training before comes first, since the UI cuts a name short."""
    name, earlier = str(fit.settings["architecture"]), runs.finished(kind="training")
    before = [run.data.params for run in earlier if run.data.params.get("architecture") == name][:1]
    changed = [
        f"{key} {value}"
        for params in before
        for key, value in fit.settings.items()
        if key in NAMING and params.get(key) != str(value)
    ]
    compared = [word for word in fit.recipe.split()[1:] if not word.startswith("backbone=")]
    name = ", ".join([*(compared or changed), name, f"{fit.settings['train_images']:,} images"])
    alike = sum(run.info.run_name.partition(" #")[0] == name for run in earlier)
    return f"{name} #{alike + 1}" if alike else name


def _metric(name: str) -> str:
    """`val_auc` is `val.auc`, as in a version's run."""
    return re.sub("^val_", "val.", name)


def _log_fit(runs: Runs, study: Study, fit: artifacts.FitSummary, tags: dict[str, Any]) -> str:
    from cxr.reports import plots

    history = artifacts.HISTORY.read(study).query("recipe == @fit.recipe").drop(columns="recipe").astype(float)
    epochs = history.set_index("epoch").iterrows()
    curves = [(f"epoch.{name}", value, int(epoch)) for epoch, row in epochs for name, value in row.items()]
    validation = artifacts.VALIDATION.read(study)
    cases = {
        finding.name: cases_of(
            validation.assign(score=validation[logit_column(finding.column, fit.recipe)].astype(float), predicted=0),
            finding,
        )
        for finding in Task(study.settings.task).among(validation)
    }
    figures = fit.metrics | {f"val.findings.{name}.auc": auc for name, auc in fit.val_aucs.items()}
    files = {
        **({"loss.png": plots.learning_curves(history, tags["synthetic"])} if len(history) else {}),
        "validation_roc.png": plots.roc_by_finding(cases, tags["synthetic"], "Validation ROC"),
        **_copies(study, [artifacts.LEADERBOARD, artifacts.LEADERBOARD_PAGE] if fit.trials or fit.val_aucs else []),
    }
    (run_id, started, ended), name, tags = live_facts(study, fit.recipe), _name(runs, fit), tags | {"kind": "training"}
    if run_id and _is_running(runs, run_id):
        runs.rename(run_id, name, tags)
        shown = {point.step for point in runs.client.get_metric_history(run_id, "epoch.val_auc")}
        curves = [point for point in curves if point[2] not in shown]
    else:
        run_id = runs.start(name, started, tags)
    runs.log(run_id, fit.settings, [*curves, *((_metric(key), value, 0) for key, value in figures.items())], files)
    _log_data(runs, run_id, study)
    runs.client.set_terminated(run_id, end_time=ended)
    return run_id


def _log_trials(runs: Runs, trials: pd.DataFrame, fit: artifacts.FitSummary, parent: str, tags: dict[str, Any]) -> None:
    """Only those that are missing, so an interrupted copy goes on under the same parent."""
    logged = {run.data.tags["cxr.rank"] for run in runs.finished(kind=fit.recipe, key=tags["key"])}
    shared = {name: fit.settings[name] for name in ("folds", "epochs", "batch_size", "lr", "seed", "precision")}
    figures = trials.filter(regex="^cv_|^val_|^(rank|parameters|trainable|depth|size_mb|latency_ms)$")
    for index, trial in trials.astype({"head": int, "rank": int}).iterrows():
        if str(trial["rank"]) not in logged:
            name = f"{trial['backbone']} head {trial['head']}"
            with runs.logging(name, parent, kind=fit.recipe, rank=trial["rank"], **tags) as run_id:
                params = {"backbone": trial["backbone"], "head": trial["head"], **shared}
                runs.log(
                    run_id, params, [(_metric(key), value, 0) for key, value in figures.loc[index].dropna().items()], {}
                )


def track_candidate(study: Study) -> str:
    """A run for the calibrated model, with its evaluation. Returns the run's id."""
    spec, digest = read_spec(artifacts.MODEL.at(study)), model_digest(artifacts.MODEL.at(study))
    key = value_digest([digest, file_digest(artifacts.EVALUATION.at(study))])[:16]
    with Runs.of(study) as runs:
        if found := runs.finished(kind="candidate", key=key):
            return str(found[0].info.run_id)
        provenance, figures = _provenance(study), flattened(artifacts.METRICS.read(study))
        files = _test_plots(study, spec) | _copies(study, artifacts.copied_to("mlflow"))
        files[PROVENANCE] = json.dumps(provenance, indent=1).encode()
        tags = _tags(study, key, artifacts.FITS.read(study).fits[0].recipe, spec.synthetic)
        tags |= {"kind": "candidate", "model": digest, "test_set": artifacts.EVALUATION.read(study)["test_set"]}
        tags |= {"set_aside": ", ".join(spec.set_aside)}
        with runs.logging(f"not registered: {spec.architecture}", **tags) as run_id:
            metrics = [(name, value, 0) for name, value in figures.items() if name != "synthetic"]
            runs.log(run_id, {"architecture": spec.architecture, **provenance["settings"]}, metrics, files)
            _log_data(runs, run_id, study)
            with as_default_store(study), mlflow.start_run(run_id):
                # Inside the block, whose end marks the run as finished.
                mlflow.set_tag("cxr.logged_model", log_model(study.model_name, artifacts.MODEL.at(study)))
        return run_id


def _copies(study: Study, outputs: list[artifacts.Artifact]) -> dict[str, bytes]:
    return {output.name: output.at(study).read_bytes() for output in outputs if output.copied_to == "mlflow"}


def _test_plots(study: Study, spec: ModelSpec) -> dict[str, bytes]:
    from cxr.reports import plots

    test = artifacts.PREDICTIONS.read(study).query("split == 'test' and label in (0, 1)")
    groups = artifacts.SPLITS.read(study).set_index("path")["group"]
    test = test.assign(refusal=test["status"].replace("ok", ""), group=test["path"].map(groups))
    cases = {}
    for point in spec.findings:
        own = test[test["finding"] == point.finding] if spec.has_several else test
        cases[point.finding] = own.assign(
            score=logit(own["probability"].clip(1e-15, 1 - 1e-15)) - point.calibration.shift
        )
    if spec.has_several:  # the review has each one's other plots
        return {"test_roc.png": plots.roc_by_finding(cases, spec.synthetic, "ROC on test")}
    drawn = plots.evaluation_plots({spec.architecture: cases[spec.findings[0].finding]}, spec.synthetic)
    return {f"test_{name}.png": png for name, png in drawn.items()}


def _tags(study: Study, key: str, recipe: str, synthetic: bool) -> dict[str, Any]:
    made_from = {"data_version": ingested_version(study), "code_version": f"{version('cxr')}+{source_digest()}"}
    return {"key": key, "recipe": recipe, "synthetic": synthetic, **made_from}


def _log_data(runs: Runs, run_id: str, study: Study) -> None:
    dataset = Dataset(RAW, ingested_version(study), "local", json.dumps({"uri": RAW}))
    runs.client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "DVC")])])


def _provenance(study: Study) -> dict[str, Any]:
    """What a later review needs to say how this model differs from another."""
    sections = {"task", "data", "split", "train", "threshold", *sections_in_use(study.settings)}
    settings = study.settings.model_dump(include=sections, exclude={"data": {"columns"}, "train": {"scheduler"}})
    return {
        "format": formats.PROVENANCE,
        "settings": flattened(settings),
        "code": recorded_code_versions(study),
        "data_version": ingested_version(study),
        "last_batch": artifacts.MANIFEST.read(study)["batch"].max(),
        "images": artifacts.SPLITS.read(study)["split"].value_counts().to_dict(),
        "leaderboard": pd.read_csv(artifacts.LEADERBOARD.at(study)).astype(object).fillna("").to_dict("records"),
    }
