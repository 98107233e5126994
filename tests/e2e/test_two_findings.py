"""The code from labels to the gate serves a task of several findings, although no setting makes one yet."""

import numpy as np
import pandas as pd
from networks import drawn_weights
from PIL import Image
from studies import output, run_stages, write

from cxr.evaluation.metrics import summarise
from cxr.gate.verdict import judge
from cxr.imaging.phantoms import draw_phantom
from cxr.intake.changes import add_images
from cxr.labels.task import Targets
from cxr.model.predictor import Model
from cxr.promotion.evidence import HeldOutScores
from cxr.settings import FindingSettings, TaskSettings
from cxr.stages.inputs import images_in_use
from cxr.study import artifacts

FINDINGS = [
    FindingSettings(positive=["pneumonia"], negative=["normal", "effusion"]),
    FindingSettings(positive=["effusion"], negative=["normal"]),  # so that `pneumonia` alone leaves it unknown
]
LABELS = {"normal": [0, 0], "pneumonia": [1, -1], "effusion": [0, 1], "pneumonia|effusion": [1, 1]}


def test_each_finding_is_labelled_learnt_calibrated_and_judged(new_study, source, tmp_path, monkeypatch):
    monkeypatch.setattr(TaskSettings, "findings", FINDINGS)
    labels = list(LABELS) * 30
    for number, label in enumerate(labels):
        pixels = draw_phantom(number, 0, "pneumonia" in label)
        pixels[100:130, 20:140] |= np.uint8(224 * ("effusion" in label))
        Image.fromarray(pixels).save(write(source / f"{number}.png"))
    table = write(tmp_path / "labels.csv", "file,label,patient", *(f"{n}.png,{x},p{n}" for n, x in enumerate(labels)))
    backbone = drawn_weights(tmp_path, "test_resnet.ours")
    study = new_study(
        *("pneumonia", "train.recipes=[pneumonia-cnn, sweep]", "train.epochs=5", "train.batch_size=8"),
        *("train.augmentation=none", f"sweep.backbones=[{backbone}]", "sweep.heads=[3]", "sweep.folds=2"),
        *("split.train=0.6", "split.val=0.2", "split.test=0.2"),
    )
    add_images(study, source, table)
    run_stages(study, "ingest", "validate", "split", "train", "calibrate")

    images = images_in_use(study)
    assert Targets.of(images).labels.tolist() == [LABELS[text] for text in images["label_text"]]
    assert output(study, "splits.csv").query("split == 'test'")["label.effusion"].value_counts().min() >= 4
    assert (pd.read_csv(artifacts.LEADERBOARD.at(study))["val_auc"] > 0.8).all()

    model = Model(artifacts.MODEL.at(study))
    evidence = HeldOutScores(study, images, {1: model}, 1, []).evidence(images.query("split == 'test'"))
    test = images.query("split == 'test'")
    assert {name: len(own.test) for name, own in evidence.items()} == {
        "pneumonia": len(test),
        "effusion": (test["label_text"] != "pneumonia").sum(),
    }
    assert all(summarise(own.test).metrics["auc"].value > 0.9 for own in evidence.values())
    criteria = judge(evidence, study.settings.promotion).criteria
    assert [row.finding for row in criteria if row.key == "sensitivity"] == ["pneumonia", "effusion"]
