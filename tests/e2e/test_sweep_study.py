"""The sweep in a study: from the command line, in MLflow, and on a real Dask scheduler with two worker processes."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import pytest
from distributed import Client
from networks import drawn_weights
from studies import command, copied, draw_classes, json_of, output, reopened, run_stages

import cxr
from cxr.errors import CxrError
from cxr.intake.new_study import create_study
from cxr.services.mlflow.runs import Runs
from cxr.services.mlflow.tracking import track_training
from cxr.study import artifacts

pytestmark = pytest.mark.long
NAMES = ["test_resnet.a", "test_resnet.<b>", "test_vit.a", "test_efficientnet.a"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    study = create_study(folder / "study", "pneumonia")
    for seed, name in enumerate(NAMES):
        drawn_weights(study.root / "weights", name, seed)
    command(study.root, "cxr", "data", "add", draw_classes(folder / "source", range(60)))
    settings = [
        "split={train: 0.7, val: 0.2, test: 0.1}",
        "train.recipes=[sweep]",
        "train.epochs=3",
        "train.batch_size=16",
        f"sweep.backbones={json.dumps([f'weights/{name}.safetensors' for name in NAMES])}",
        "sweep.heads=[2, 8, 11]",
    ]
    command(study.root, "cxr", "run", *(word for setting in settings for word in ("-S", setting)))
    return reopened(study)


def board(study):
    return pd.read_csv(study.outputs / "leaderboard.csv")


def test_the_winner_is_reviewed_like_any_other_recipe(swept, monkeypatch):
    table = board(swept)
    assert list(table.columns[:7]) == ["recipe", "backbone", "head", "parameters", "cv_auc", "cv_auc_sd", "val_auc"]
    assert (len(table), list(table["selected"]), table["val_auc"].count()) == (12, [True] + 11 * [False], 1)
    assert table["cv_auc"].round(12).is_monotonic_decreasing
    page = (swept.outputs / "leaderboard.html").read_text()
    assert page.count('<td class="shade') == 12
    assert "test_resnet.&lt;b&gt;" in page
    assert "test_resnet.<b>" not in page
    assert "the best of 12 by cross-validation" in next(artifacts.REVIEWS.at(swept).glob("*.html")).read_text()

    monkeypatch.chdir(swept.root)
    model, expected = cxr.load_model(1), output(swept, "predictions.csv")
    assert model.spec.architecture == f"{table['backbone'][0]}+head{table['head'][0]}"
    probabilities = model.predict(expected["path"])["probability"]
    assert list(probabilities) == pytest.approx(list(expected["probability"].astype(float)), abs=1e-4)
    assert json_of(swept.root, "dvc", "status") == {}


def test_mlflow_has_one_parent_and_a_child_for_each_model_that_sorts(swept):
    track_training(swept)
    with Runs.of(swept) as runs:
        (parent,) = runs.finished(kind="training")
        children = runs.client.search_runs(
            [parent.info.experiment_id],
            f"tags.mlflow.parentRunId = '{parent.info.run_id}'",
            order_by=["metrics.cv_auc DESC", "metrics.rank"],
        )
    table = board(swept)
    assert [run.data.metrics["cv_auc"] for run in children] == pytest.approx(list(table["cv_auc"]))
    assert {(run.data.params["backbone"], int(run.data.params["head"])) for run in children} == {
        *zip(table["backbone"], table["head"], strict=True)
    }
    assert parent.data.metrics["cv_auc"] == pytest.approx(table["cv_auc"][0])


def test_new_weights_in_the_same_file_make_training_stale(swept, tmp_path):
    study = copied(swept, tmp_path)
    drawn_weights(study.root / "weights", NAMES[0], seed=99)
    assert json_of(study.root, "cxr", "status")["stale"] == ["train", "calibrate", "evaluate"]


def test_weights_that_cannot_be_had_stop_the_run_before_any_training(swept, tmp_path, monkeypatch):
    study = reopened(copied(swept, tmp_path), "train.recipes=[covid-cnn, tb-vgg16]")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    messages = command(study.root, "cxr", "stage", "train", status=1).stderr
    assert "weights of vgg16.tv_in1k are not on this machine" in messages
    assert "epoch" not in messages


def test_a_withdrawal_reaches_the_cached_features(swept, tmp_path):
    study = copied(swept, tmp_path)
    image = output(study, "development.csv").query("split == 'train'").iloc[0]

    def holders():
        return [file for file in study.feature_cache.glob("*/*") if image["picture"].encode() in file.read_bytes()]

    assert len(holders()) == len(NAMES)
    reopened(study, r"data.patient_pattern=(p\d+)\.png")
    command(study.root, "cxr", "data", "remove", "--patient", image.name.split("/")[1][:-4], "--reason", "Asked")
    assert holders() == []


@contextmanager
def cluster(folder, workers):
    """The workers start in an empty folder, with no hub and no cache of it."""
    folder.mkdir()
    address_file = folder / "scheduler.json"
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder)}
    shared = ["--host", "127.0.0.1", "--scheduler-file", address_file, "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--resources", "GPU=1", "--memory-limit", "0"]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *words, *shared], cwd=folder, env=environment)
        for words in [["scheduler", "--port", "0"], *[worker] * workers]
    ]
    try:
        with Client(scheduler_file=str(address_file), set_as_default=False) as client:
            if workers:
                client.wait_for_workers(workers, timeout=120)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slowest
def test_dask_gives_the_same_leaderboard_also_when_a_worker_is_killed(swept, tmp_path):
    def trained(name, *settings):
        study = reopened(copied(swept, tmp_path / name), "train.recipes=[sweep, covid-cnn]", *settings)
        command(study.root, "rm", "-r", study.feature_cache, study.local / "sweep")
        run_stages(study, "train")
        return board(study).drop(columns=["latency_ms", "seconds"]), (
            study.outputs / "training/weights.safetensors"
        ).read_bytes()

    here = trained("here")
    with cluster(tmp_path / "cluster", 2) as (client, workers), ThreadPoolExecutor(1) as background:
        address = f"train.scheduler={client.scheduler.address}"
        spread = trained("spread", address)
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert min(done.values()) > 0
        assert sum(done.values()) == len(NAMES) + 3  # the look at the hardware, the refit and the CNN

        running = background.submit(trained, "interrupted", address)
        while not all(client.run(lambda dask_worker: dask_worker.state.executing_count).values()):
            assert not running.done(), running.result()
            time.sleep(0.02)
        workers[0].kill()
        interrupted = running.result()
    for table, weights in (spread, interrupted):
        pd.testing.assert_frame_equal(table, here[0], check_exact=True)
        assert weights == here[1]


def test_a_scheduler_without_workers_is_refused(swept, tmp_path):
    with cluster(tmp_path / "cluster", 0) as (client, _):
        study = reopened(copied(swept, tmp_path), f"train.scheduler={client.scheduler.address}")
        with pytest.raises(CxrError, match="has no workers"):
            run_stages(study, "train")
