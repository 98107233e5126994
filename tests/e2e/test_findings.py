"""A study of one finding gains three more: a common one, one too rare to judge and one too rare to learn."""

import base64
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from networks import drawn_weights
from PIL import Image
from studies import command, copied, json_of, output, reopened, run_stages, served, write

import cxr
from cxr.files import read_json
from cxr.imaging.phantoms import draw_phantom
from cxr.intake.changes import add_images, correct_labels
from cxr.intake.new_study import create_study
from cxr.intake.preview import preview
from cxr.model.onnx_export import export_onnx
from cxr.monitoring.batch import watch_images
from cxr.promotion import decisions
from cxr.promotion.review import review_now
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.runs import Runs
from cxr.study import artifacts

pytestmark = pytest.mark.long
LEARNT = ["pneumonia", "Effusion", "Mass"]
# Where each is drawn, as shares of the side. An effusion is on either side, so no fixed guess finds most.
PLACES = {"Effusion": [(0.15, 0.65), (0.65, 0.65)], "Mass": [(0.2, 0.2)], "Hernia": [(0.4, 0.7)]}


def draw_patients(folder, numbers):
    """Returns the table of labels, and that of boxes."""
    labels, boxes = [], []
    for number in numbers:
        has = {"Pneumonia": number % 2, "Effusion": number % 4 < 2, "Mass": number % 9 == 0, "Hernia": number == 5}
        pixels = draw_phantom(number, 0, has["Pneumonia"])
        for finding in filter(has.get, PLACES):
            across, down = PLACES[finding][number // 4 % len(PLACES[finding])]
            pixels[int(160 * down) :, int(160 * across) :][:32:2, :32] = 255
            boxes.append(f"{number}.png,{finding},{across},{down},0.2,0.2")
        Image.fromarray(pixels).save(write(folder / "images" / f"{number}.png"), compress_level=0)
        labels.append(f"{number}.png,{'|'.join(filter(has.get, has)) or 'No Finding'},p{number}")
    return write(folder / "labels.csv", "file,label,patient", *labels), write(
        folder / "boxes.csv", "file,finding,x,y,w,h", *boxes
    )


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    labels, boxes = draw_patients(folder, range(180))
    study = reopened(
        create_study(folder / "study", "pneumonia"),
        *("train.recipes=[pneumonia-cnn, sweep]", "train.epochs=6", "train.batch_size=8", "train.augmentation=none"),
        *(f"sweep.backbones=[{drawn_weights(folder, 'test_resnet.ours')}]", "sweep.heads=[3]", "sweep.folds=2"),
        *("split.train=0.35", "split.val=0.2", "split.test=0.45", "promotion.min_sensitivity=0.8"),
    )
    add_images(study, folder / "images", labels)
    run_stages(study, "ingest", "validate", "split")
    before = output(study, "splits.csv")["split"]
    study = reopened(study, "task.positive=null", "task.negative=null", f"task.findings={[*LEARNT, 'Hernia']}")
    correct_labels(study, boxes)
    correct_labels(study, write(folder / "unsure.csv", "file,Effusion", *(f"{n}.png,-1" for n in range(0, 180, 15))))
    said = command(study.root, "cxr", "run")
    assert "set aside: Hernia" in said.stderr and "not judged: too rare" in said.stdout
    assert output(study, "splits.csv")["split"].equals(before)
    return study


def test_metrics_predictions_and_plots_have_each_finding(several):
    metrics, predictions = read_json(several.outputs / "metrics.json"), pd.read_csv(several.outputs / "predictions.csv")
    aucs = {name: own["auc"] for name, own in metrics["test"]["findings"].items()}
    assert list(aucs) == list(metrics["threshold"]) == LEARNT and min(aucs.values()) > 0.85
    assert metrics["test"]["auc"] == pytest.approx(np.mean([*aucs.values()]))
    assert set(predictions.groupby("path")["finding"].agg(tuple)) == {tuple(LEARNT)}
    assert set(predictions.query("label == -1")["finding"]) == {"Effusion"}
    plots = json.loads(command(several.root, "dvc", "plots", "show", "--json").stdout)["data"]
    assert {point["finding"] for point in plots["ROC on test"][0]["content"]["data"]["values"]} == set(LEARNT)
    with Runs.of(several) as runs:
        assert all("val.findings.Mass.auc" in run.data.metrics for run in runs.finished(kind="training"))
        assert runs.finished(kind="candidate")[0].data.metrics["test.findings.Mass.auc"] == aucs["Mass"]


def test_the_review_has_a_row_a_finding_and_scores_the_maps(several):
    review = json_of(several.root, "cxr", "review")
    results = {own["name"]: (own["gates"], own["result"]) for own in review["findings"]}
    assert (results["Effusion"], results["Mass"]) == ((True, "pass"), (False, "too rare to judge"))
    assert results["Hernia"] == (False, "not reported")
    rates = review["hit_rates"]["Effusion"]
    assert rates["model"]["value"] > 0.9 and rates["average_position"]["value"] < 0.7
    assert 'alt="map and boxes"' in several.root.joinpath(review["page"]).read_text()
    with Runs.of(several) as runs:
        public = runs.read(runs.finished(kind="review")[0].info.run_id, "review.html")
    assert b"Hit rate of the map" in public and b"image/jpeg" not in public and b"batch-0001" not in public


def test_a_correction_of_one_finding_is_seen_although_another_keeps_the_image_positive(several, tmp_path):
    study = reopened(copied(several, tmp_path), "promotion.findings=[pneumonia]")
    both = (
        output(study, "splits.csv").query("split == 'test' and `label.pneumonia` == `label.Effusion` == '1'").index[0]
    )
    correct_labels(study, write(tmp_path / "fix.csv", "file,pneumonia", f"{both},0"))
    reviewed = review_now(study, 1)
    assert "Changed or removed: 1." in reviewed.page.read_text() and reviewed.review.verdict_under_old_labels
    assert "had to pass too: Effusion" in reviewed.review.cautions[0]


def test_every_interface_gives_the_same_rows_and_monitoring_watches_each_finding(several, tmp_path):
    study, folder = copied(several, tmp_path), tmp_path / "new"
    decisions.approve(study, 1, "Review board", "A start", override=True)
    labels, _ = draw_patients(folder, range(200, 260))
    files = [folder / "images/200.png", write(tmp_path / "broken.png", "no picture"), folder / "images/203.png"]
    said = command(study.root, "cxr", "predict", *files, "--out", tmp_path / "a.csv", "--explain", tmp_path / "maps")
    rows = pd.read_csv(tmp_path / "a.csv")
    assert "says nothing of Hernia" in said.stderr and "2 scored, 1 unreadable" in said.stderr
    assert list(rows["finding"]) == 3 * LEARNT and list(rows["probability"].isna()) == [0, 0, 0, 1, 1, 1, 0, 0, 0]
    assert list(rows["prediction"][[0, 1, 6, 7]]) == ["not pneumonia", "Effusion", "pneumonia", "not Effusion"]
    assert len(list(tmp_path.glob("maps/**/20?.png.*.gradcam.png"))) == 6

    with served(study) as post:
        records = [{"image": base64.b64encode(file.read_bytes()).decode()} for file in files]
        answers = pd.DataFrame(post(json={"dataframe_records": records}).json()["predictions"])
    assert list(answers["position"]) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    np.testing.assert_allclose(answers["probability"], rows["probability"], atol=1e-5)

    model = cxr.load_model(artifacts.MODEL.at(study))
    about = read_json(export_onnx(model, tmp_path / "a.onnx"))
    pixels = np.array([model.stored(model.read(file)) for file in files[::2]])
    probability, _ = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"pixels": pixels})
    assert [own["finding"] for own in about["findings"]] == LEARNT
    np.testing.assert_allclose(probability.ravel(), rows["probability"].dropna(), atol=1e-3)

    write(labels, labels.read_text().replace("Effusion", "Edema").replace("No Finding", "Effusion"))
    with Registry.of(study) as registry:
        checks = watch_images(
            study, registry, 1, preview(study.settings, [folder / "images"], labels, set())[0], None
        ).watch.checks
    alarms = {(check.about, check.key) for check in checks if check.result == "drift"}
    assert {("Effusion", "auc"), ("Effusion", "specificity")} <= alarms and ("pneumonia", "auc") not in alarms
    assert [check.key for check in checks if check.about == "Mass"] == ["auc"]  # it was never held to the floors
