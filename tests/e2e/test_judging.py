"""Models, readers and products on a study's own patients, from Python and from the command line."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from networks import drawn_weights
from studies import PLANTED_ID, admit, command, copied, draw_classes, holders, json_of, study_of, write

import cxr
from cxr.files import read_json
from cxr.journal.looks import recorded_looks
from cxr.services.dvc.files import data_version


def test_a_study_that_trains_nothing_chooses_a_threshold_without_its_test_patients(tmp_path):
    study = cxr.create_study(tmp_path / "study", "pneumonia")
    study.add_data(draw_classes(tmp_path / "images", range(80)))
    images = study.splits()
    names, is_test = images["file"].map(lambda file: file.name), images["split"] == "test"

    def measured(shift):
        scores = 20 + 40 * images["label"] + images.index % 10 + shift * is_test
        table = write(tmp_path / "vendor.csv", "file,score", *map("{},{}".format, names, scores))
        return study.evaluate(scores=table).as_json()

    usual, shifted = measured(0), measured(35)
    assert 29 < usual["threshold"] == shifted["threshold"] <= 60
    assert (usual["images"], usual["specificity"], shifted["specificity"]) == (is_test.sum(), 1, 0)
    again = study.evaluate(scores=tmp_path / "vendor.csv", threshold=80).as_json()
    assert (again["specificity"], again["look"]) == (1, 2) and "at another threshold" in str(again["cautions"])
    assert not (study.root / "mlflow.db").exists() and not (study.root / "outputs/training").exists()

    image, label = next(iter(torch.utils.data.DataLoader(dataset := study.dataset("test"), batch_size=4)))
    assert (image.shape, label[:, 0].tolist()) == ((4, 1, 224, 224), list(dataset.images["label"][:4]))


def test_a_model_gets_its_reviews_figures_and_no_credit_for_patients_that_it_has_seen(ward, tmp_path):
    study = copied(ward, tmp_path)
    said, metrics = json_of(study.root, "cxr", "evaluate"), read_json(study.outputs / "metrics.json")["test"]
    for key in ("auc", "sensitivity", "specificity"):
        assert (said[key], said["by_image"][key]) == pytest.approx((metrics["by_patient"][key], metrics[key]))
    assert said["verdict"] == json_of(study.root, "cxr", "status")["verdict"]

    opened, before = cxr.open_study(study.root / "outputs"), data_version(study)
    labels = admit(tmp_path / "mixed", [*range(50), *range(100, 120)])
    (tmp_path / "mixed" / pd.read_csv(labels)["file"].iloc[-1]).write_bytes(b"broken")
    rows = opened.evaluate(tmp_path / "mixed", labels=labels).rows
    assert len(rows) == said["images"] + 20 and list(rows["status"]).count("missing") == 1
    assert data_version(study) == before and holders(study.root / "data", f"{PLANTED_ID}100".encode()) == []

    folder = shutil.copytree(study.outputs / "model", tmp_path / "model")
    alone = cxr.evaluate(tmp_path / "mixed", labels=labels, model=folder, out=tmp_path).as_json()
    assert alone["images"] == 70 and "nobody can check" in " ".join(alone["cautions"])


@pytest.mark.long
def test_named_scorers_reach_each_review_and_a_withdrawal_erases_the_evaluations(ward, tmp_path):
    study = copied(ward, tmp_path)
    opened = cxr.open_study(study.root)
    images = opened.splits()
    reads = map("{},{}".format, images["exam"], images["label"].map({0: "no", 1: "yes"}))
    table = write(tmp_path / "reads.csv", "StudyInstanceUID,Reader", *reads)
    said = json_of(study.root, "cxr", "evaluate", "--scores", table, "--name", "Duty <i>reader")
    assert (said["sensitivity"], said["paired_with"], len(said["scorers"])) == (1, "version 1", 2)

    looks = len(recorded_looks(study))
    for value in (0.4, 0.6):  # each run has a server of its own, in one process
        outcome = opened.run(settings={"threshold.method": "fixed", "threshold.value": value})
    assert "Duty &lt;i&gt;reader" in outcome.reviewed.page.read_text()
    assert opened.evaluate(model="challenger").verdict == outcome.reviewed.review.judgement.verdict
    assert len(recorded_looks(study)) == looks + 2
    states = [row["state"] for row in json_of(study.root, "cxr", "versions")]
    assert states == ["champion", "superseded without a decision", "waits for a decision"]

    table.unlink()
    assert "is not in the review" in command(study.root, "cxr", "review").stderr
    command(study.root, "cxr", "data", "remove", "--patient", f"{PLANTED_ID}49", "--reason", "consent withdrawn")
    assert not (study.outputs / "evaluations").exists()


def test_wrong_labels_come_first_and_their_worksheet_goes_back(tmp_path, monkeypatch):
    def brightness(backbone, images, *_):
        """Stands in for pretrained weights, which tests do not download."""
        blocks = images.pixels[images.rows].reshape(-1, 14, 16, 14, 16).astype(np.float32)
        return np.sort(blocks.mean((2, 4)).reshape(len(blocks), -1))[:, ::8] + 40 * truth[images.rows, None]

    weights = drawn_weights(tmp_path, "test_resnet.ours")
    study = cxr.open_study(study_of(tmp_path, range(90), f"finetune.backbone={weights}").root)
    images = study.splits()
    truth = np.zeros(len(images))
    for own in map(study.dataset, ("train", "val", "test")):
        truth[own._rows] = own.images["label"]
    monkeypatch.setattr("cxr.judging.label_probe.extract", brightness)
    flipped = images.query("split == 'train'").groupby("label").head(2)
    lines = map("{},{}".format, flipped["path"], flipped["label"].map({1: "normal", 0: "pneumonia"}))
    study.correct_labels(write(tmp_path / "wrong.csv", "file,label", *lines))

    found = study.recheck(shown=5)
    assert set(found.images["path"][:4]) == set(flipped["path"])
    assert set(found.images["path"]) == set(images.query("split != 'test'")["path"])
    assert study.correct_labels(found.worksheet, dry_run=True).changes.empty
    sheet = pd.read_csv(found.worksheet)
    sheet.loc[:3, "label"] = sheet["label"][:4].map({"normal": "pneumonia", "pneumonia": "normal"})
    sheet.to_csv(found.worksheet, index=False)
    assert pd.read_csv(study.recheck().worksheet).equals(sheet)
    study.correct_labels(write(tmp_path / "later.csv", "file,label", f"{sheet['file'].iloc[-1]},unsure"))
    study.correct_labels(found.worksheet)
    kept = images[~images["path"].str.endswith(sheet["file"].iloc[-1])]
    assert list(study.splits()["label"]) == list(kept["label"])
