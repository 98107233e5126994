"""The demo from the command line, through the real Prefect, DVC, MLflow and Great Expectations."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from studies import champions, command, commit, copied, json_of, output

import cxr
from cxr.files import read_json
from cxr.promotion.cautions import objections
from cxr.promotion.decision_log import DecisionLog
from cxr.promotion.decisions import approve
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.runs import Runs
from cxr.study import Study


def test_the_first_month_ends_with_a_champion(first):
    facts = json_of(first.root, "cxr", "status")
    assert [facts[name] for name in ("champion", "challenger", "verdict", "stale")] == [1, None, "pass", []]
    assert json_of(first.root, "dvc", "status") == {}
    test = (
        output(first, "predictions.csv").query("split == 'test'")[["label", "probability", "predicted"]].astype(float)
    )
    metrics = read_json(first.outputs / "metrics.json")
    assert metrics["synthetic"]
    assert metrics["test"]["auc"] == pytest.approx(roc_auc_score(test["label"], test["probability"]))
    assert metrics["test"]["sensitivity"] == pytest.approx(test.query("label == 1")["predicted"].mean())
    assert output(first, "splits.csv").query("split == 'test'").groupby("label")["patient"].nunique().min() >= 150
    board = pd.read_csv(first.outputs / "leaderboard.csv")
    assert set(board["recipe"]) == {"pneumonia-cnn", "covid-cnn"}
    assert board.loc[board["selected"], "val_auc"].item() == board["val_auc"].max()


def test_mlflow_has_a_run_for_each_architecture_and_prefect_each_task(first):
    with Runs.of(first) as runs:
        trainings = runs.finished(kind="training")
        assert {run.data.tags["cxr.recipe"] for run in trainings} == {"pneumonia-cnn", "covid-cnn"}
        for run in trainings:
            assert run.info.run_name.endswith("(synthetic)")
            assert run.data.tags["cxr.data_version"] in (first.root / "data/raw.dvc").read_text()
            assert run.data.params["epochs"] == "2"
            assert [point.step for point in runs.client.get_metric_history(run.info.run_id, "epoch.val_auc")] == [1, 2]
            assert runs.read(run.info.run_id, "loss.png").startswith(b"\x89PNG")
    with closing(sqlite3.connect(first.local / "prefect/prefect.db")) as prefect:
        tasks = [
            name
            for (name,) in prefect.execute(
                "SELECT name FROM task_run WHERE state_type = 'COMPLETED' ORDER BY start_time"
            )
        ]
        (summary,) = prefect.execute("SELECT data FROM artifact").fetchone()
    assert tasks == [
        "start",
        "plan",
        "ingest",
        "validate",
        "split",
        "monitor",
        "train",
        "calibrate",
        "evaluate",
        "register",
        "review",
        "promote",
    ]
    assert "Version 1: pass" in summary


def test_the_champion_scores_files_as_evaluation_did(first, monkeypatch):
    expected = output(first, "predictions.csv").iloc[::60]
    monkeypatch.chdir(first.root)
    scores = cxr.load_model("champion").predict([*expected["path"], "params.yaml"])
    assert list(scores["probability"][:-1]) == pytest.approx(list(expected["probability"].astype(float)), abs=1e-4)
    assert list(scores["status"].str.split(":").str[0]) == ["ok"] * len(expected) + ["unreadable"]


def test_an_unchanged_study_does_nothing_and_a_copy_never_writes_home(first, tmp_path):
    study = copied(first, tmp_path)
    before = {path: path.stat().st_mtime_ns for path in first.root.rglob("*")}
    assert command(study.root, "cxr", "run").stderr.count("up to date") == 6
    with Registry.of(study) as registry, Runs.of(study) as runs:
        assert (registry.versions(), len(runs.finished()), len(DecisionLog(registry).decisions)) == (
            [1],
            4,
            1,
        )

    result = command(study.root, "dvc", "exp", "run", "-S", "threshold.method=fixed", "-S", "threshold.value=0.99")
    assert [line.split("'")[1] for line in result.stdout.splitlines() if line.startswith("Running stage")] == [
        "calibrate",
        "evaluate",
    ]
    assert json_of(study.root, "dvc", "metrics", "diff")["outputs/metrics.json"]["threshold"]["new"] == 0.99
    assert len(json_of(study.root, "dvc", "plots", "show")["data"]) == 5
    with Registry.of(study) as registry, Runs.of(study) as runs:
        assert (registry.versions(), len(runs.finished(kind="candidate"))) == ([1], 2)
    assert {path: path.stat().st_mtime_ns for path in first.root.rglob("*")} == before


def test_a_clone_trains_nothing_and_knows_that_its_registry_is_not_the_studys(first, tmp_path):
    study = copied(first, tmp_path)
    command(study.root, "dvc", "remote", "add", "--default", "vault", tmp_path / "vault")
    command(study.root, "dvc", "push")
    commit(study.root)
    command(tmp_path, "git", "clone", study.root, "clone")
    clone = Study(tmp_path / "clone")
    command(clone.root, "dvc", "pull")
    run = command(clone.outputs, "cxr", "run")
    assert (run.stderr.count("up to date"), json_of(clone.root, "dvc", "status")) == (6, {})
    assert "Caution: This MLflow store lacks 1 of the study's decisions" in run.stdout
    assert champions(clone) == ([], {"challenger": 1})
    with pytest.raises(cxr.CxrError, match=r"left version 1 of another store as the champion.*--override"):
        approve(clone, 1, "Review board", "It passed")
    assert approve(clone, 1, "Review board", "The first store is lost", override=True).override
    with Registry.of(clone) as registry:
        assert objections(clone, registry, DecisionLog(registry), 1) == []
