import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from networks import drawn_weights, flipped, spots
from studies import draw_classes, output, run_stages
from threadpoolctl import threadpool_limits

from cxr.errors import PassingFault
from cxr.files import read_json
from cxr.intake.changes import add_images
from cxr.model.predictor import Model
from cxr.networks.architecture import Architecture
from cxr.networks.preprocessing import logits_and_features
from cxr.networks.pretrained import load_pretrained
from cxr.services.mlflow.runs import Runs
from cxr.services.mlflow.tracking import track_training
from cxr.settings import TrainSettings
from cxr.stages.inputs import pixels_of, validation_cases
from cxr.study import artifacts
from cxr.training.development_data import Development
from cxr.training.jobs import Workers
from cxr.training.own_processes import own_processes


@pytest.mark.parametrize("recipe", ["finetune", "sweep"])
def test_each_image_is_validated_by_the_one_network_that_did_not_learn_it(new_study, source, tmp_path, recipe):
    backbone = drawn_weights(tmp_path, "test_resnet.ours")
    study = new_study(
        *("pneumonia", f"train.recipes=[{recipe}]", "train.epochs=1", "train.precision=fp32", "train.device=cpu"),
        *(f"finetune.backbone={backbone}", f"sweep.backbones=[{backbone}]", "sweep.heads=[2, 3]", "sweep.folds=2"),
    )
    add_images(study, draw_classes(source, range(30)))
    run_stages(study, "ingest", "validate", "split", "train", "calibrate", "evaluate")

    model, cases = Model(artifacts.MODEL.at(study), "cpu"), validation_cases(study)
    assert len(model.networks.members) == cases["fold"].max() == 3
    assert set(cases["path"]) == set(output(study, "splits.csv").query("split != 'test'")["path"])
    pixels, rows = pixels_of(study, cases)
    logits = logits_and_features(model.networks.members, torch.from_numpy(pixels[rows]))[0][..., 0].numpy()
    own = logits[cases["fold"] - 1, np.arange(len(cases))]
    assert list(cases[recipe].astype(float)) == pytest.approx(own, abs=1e-4)

    written = output(study, "predictions.csv").set_index("path").loc[cases["path"], "probability"].astype(float)
    assert list(written) == pytest.approx(model.spec.findings[0].calibration.probability(own), abs=1e-4)
    assert read_json(study.outputs / "metrics.json")["val"]["by_patient"]["sensitivity"] >= 0.9
    (scores,), positions = model.score(pixels, rows), model.observe(pixels, rows).positions
    assert list(scores["logit"]) == pytest.approx(logits.mean(0), abs=1e-4)
    assert list(scores["drift_logit"]) == pytest.approx(logits[0], abs=1e-4)
    assert positions[cases["fold"] == 1].mean(0) == pytest.approx(0, abs=1e-2)


@pytest.mark.parametrize("patience", [None, 1])
def test_validation_has_no_say_in_the_weights(tmp_path, patience):
    backbone = load_pretrained(drawn_weights(tmp_path, "test_resnet.ours"), tmp_path)
    settings = TrainSettings(patience=patience, device="cpu", precision="fp32")
    data = Development(spots(48, 0), spots(16, 1), settings, {}, Workers(device="cpu"), *[tmp_path] * 3)
    one, other = (
        own.fit_network(Architecture(backbone.name, 2), backbone, epochs=2, batch_size=16, lr=0.01)
        for own in (data, replace(data, val=flipped(data.val)))
    )
    assert one.val_logits.shape == (16, 1) and np.array_equal(one.val_logits, other.val_logits)
    assert (one.history == other.history) == bool(patience)


def test_lists_of_settings_are_compared_on_the_same_folds_and_the_best_goes_forward(new_study, source, tmp_path):
    backbone = drawn_weights(tmp_path, "test_resnet.ours")
    study = new_study(
        *("pneumonia", "train.epochs=[1]", "train.lr=[1e-9, 0.003]", "split.folds=2", "train.batch_size=4"),
        *(f"finetune.backbone={backbone}", "finetune.input_size=[64, 256]"),
    )
    add_images(study, draw_classes(source, range(30)))
    run_stages(study, "ingest", "validate", "split", "train", "calibrate")
    track_training(study)

    names = [f"finetune input_size={side} lr={lr}" for side in (64, 256) for lr in (1e-9, 0.003)]
    board, spec = pd.read_csv(artifacts.LEADERBOARD.at(study)), artifacts.MODEL_SPEC.read(study)
    assert sorted(board["recipe"]) == sorted(names) and board["val_auc"].is_monotonic_decreasing
    side = spec.members[0].input_side
    assert f"input_size={side} " in board["recipe"][0] and spec.preprocessing.stored_side == max(side, 224)
    assert artifacts.VALIDATION_METRICS.read(study)["val_auc"] == pytest.approx(board["val_auc"][0])
    with Runs.of(study) as runs:
        params = [run.data.params for run in runs.finished(kind="training")]
    assert {f"finetune input_size={own['input_side']} lr={own['lr']}" for own in params} == set(names)
    assert not artifacts.PREDICTIONS.at(study).exists()


def test_folds_spread_over_the_hosts_gpus_and_give_the_same_model(new_study, source, monkeypatch, capfd):
    """Two workers are each told of one GPU, find none, and train on the CPU."""
    study = new_study(
        "pneumonia", "train.recipes=[covid-cnn]", "train.epochs=1", "split.folds=3", "train.precision=fp32"
    )
    add_images(study, draw_classes(source, range(30)))
    run_stages(study, "ingest", "validate", "split")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with threadpool_limits(1):
        run_stages(study, "train")
    alone = artifacts.VALIDATION.read(study)
    shutil.rmtree(study.checkpoints)
    monkeypatch.setattr("cxr.stages.train.usable_gpus", lambda: ["8", "9"])
    run_stages(study, "train")
    assert "Training on 2 GPUs" in capfd.readouterr().err
    assert list(artifacts.VALIDATION.read(study)["covid-cnn"].astype(float)) == pytest.approx(
        list(alone["covid-cnn"].astype(float)), abs=1e-4
    )


def test_a_process_without_room_gets_no_work():
    with own_processes([{"ROOM": "1"}, {"ROOM": "9"}], lambda: float(os.environ["ROOM"])) as executor:
        assert set(executor.map(os.getenv, ["ROOM"] * 4)) == {"9"}


def test_each_process_has_its_own_environment_and_a_killed_one_is_a_passing_fault():
    with pytest.raises(PassingFault, match="was killed"), own_processes([{"NAME": "a"}, {"NAME": "b"}]) as executor:
        assert {executor.submit(os.getenv, "NAME").result() for _ in range(2)} == {"a", "b"}
        executor.submit(os._exit, 9).result()
