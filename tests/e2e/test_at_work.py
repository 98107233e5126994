"""The demo's champion at work: every way of scoring, monitoring, and refusals in evaluation."""

import base64
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from studies import champions, command, copied, json_of, output, python_says, served, write

import cxr
from cxr.files import read_json
from cxr.imaging.phantoms import Site, draw_phantom, save_phantom
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.runs import Runs
from cxr.study import artifacts

pytestmark = pytest.mark.long


def as_described(path, side):
    """The steps in an export's description, without cxr."""
    grey = np.asarray(Image.open(path), np.float32)
    square = Image.fromarray((grey - grey.min()) / np.ptp(grey)).resize((side, side), Image.Resampling.BILINEAR)
    return np.rint(np.asarray(square) * 255).astype(np.uint8)


def test_every_way_of_scoring_agrees(first, tmp_path, monkeypatch):
    evaluated = output(first, "predictions.csv")[::4]
    paths = list(evaluated["path"])
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    monkeypatch.chdir(first.root)
    table = pd.read_csv(
        io.StringIO(command(first.root, "cxr", "predict", *paths, "--model", artifacts.MODEL.at(first)).stdout)
    )
    assert list(table["prediction"]) == list(evaluated["predicted"].map({"0": "not pneumonia", "1": "pneumonia"}))
    code = (
        "import cxr, mlflow, pandas, pathlib;"
        "model = mlflow.pyfunc.load_model('models:/cxr-demo@champion');"
        f"images = pandas.DataFrame({{'image': [pathlib.Path(path).read_bytes() for path in {paths}]}});"
        "print(list(model.predict(images)['probability']))"
    )
    ways = {
        "predict": table["probability"],
        "Python": cxr.load_model("champion").predict(paths[::-1])["probability"][::-1],
        "MLflow": json.loads(python_says(first.root, code)),
    }

    def request(contents):
        return {"dataframe_records": [{"image": base64.b64encode(content).decode()} for content in contents]}

    with served(first) as post:
        replies = [
            post(json=request(Path(path).read_bytes() for path in part)) for part in np.split(np.array(paths), [1, 4])
        ]
        ways["HTTP"] = [case["probability"] for reply in replies for case in reply.json()["predictions"]]
        bad = post(json=request([paths[0].encode(), Path(paths[0]).read_bytes()]))
        assert [case["probability"] is None for case in bad.json()["predictions"]] == [True, False]
        assert post(json={"dataframe_records": [{"path": paths[0]}]}).status_code == 400

    graph, description = command(first.root, "cxr", "export", "--out", tmp_path / "demo.onnx").stdout.splitlines()
    described = read_json(Path(description))
    pixels = np.array([as_described(path, described["preprocessing"]["shape"][1]) for path in paths])
    session = onnxruntime.InferenceSession(graph)
    ways["ONNX"] = np.concatenate([session.run(None, {"pixels": part})[0] for part in np.array_split(pixels, 30)])
    assert list(ways["ONNX"] >= described["threshold"]) == list(evaluated["predicted"] == "1")
    for way, probabilities in ways.items():
        np.testing.assert_allclose(probabilities, evaluated["probability"].astype(float), atol=1e-3, err_msg=way)


def test_monitoring_tells_home_from_elsewhere_and_trains_nothing(first, tmp_path):
    study = copied(first, tmp_path)
    home, elsewhere = tmp_path / "Testpatient home", tmp_path / "Testpatient elsewhere"
    # The validation images, exported again with other bytes and no ids. No chance draw can then raise an alarm.
    val, rng = output(study, "splits.csv").query("split == 'val'"), np.random.default_rng(0)
    for number, path in enumerate(val["path"]):
        pixels = np.asarray(Image.open(study.root / path))
        save_phantom(pixels ^ (rng.random(pixels.shape) < 0.01), home / f"{number}.png")
    labels = val["label"].map({"0": "normal", "1": "pneumonia"})
    table = write(tmp_path / "read.csv", "file,label", *(f"{number}.png,{name}" for number, name in enumerate(labels)))
    artifacts.MANIFEST.at(study).rename(aside := tmp_path / "manifest")  # as a withdrawal leaves the study
    steady = json_of(study.root, "cxr", "monitor", home, "--labels", table)
    aside.rename(artifacts.MANIFEST.at(study))
    results = {check["key"]: check["result"] for check in steady["checks"]}
    assert (steady["result"], results["features"], results["sensitivity"]) == ("steady", "steady", "not checked")
    assert (steady["images"], steady["labelled"], steady["seen"]) == (len(val),) * 3

    site = Site("Elsewhere", "Another", gamma=1.8, blur=1.4, noise=0.03)
    for number in range(200):
        save_phantom(draw_phantom(number, 0, number % 2 == 1, site), elsewhere / f"Testpatient-{number}.png")
    (elsewhere / "Testpatient.png").write_text("no image")
    drifted = json_of(study.root, "cxr", "monitor", elsewhere)
    results = {check["key"]: check["result"] for check in drifted["checks"]}
    assert (drifted["result"], results["features"], results["auc"], drifted["unreadable"]) == (
        "drift",
        "drift",
        "not checked",
        1,
    )
    assert "raise an alarm" in Path(drifted["page"]).read_text()
    assert "Testpatient gone" in command(study.root, "cxr", "monitor", "Testpatient gone", status=1).stderr

    with Registry.of(study) as registry, Runs.of(study) as runs:
        assert [run.data.metrics["drift"] for run in runs.finished(kind="monitor")] == [1, 0]
        assert registry.versions() == [1]
    assert json_of(study.root, "cxr", "status")["stale"] == []
    with closing(sqlite3.connect(study.local / "prefect/prefect.db")) as prefect:
        events = prefect.execute("SELECT event FROM events WHERE event LIKE 'cxr.%' ORDER BY occurred").fetchall()
    assert events == [("cxr.monitor.steady",), ("cxr.monitor.drift",)]
    for file in [
        *study.root.glob("mlflow.db*"),
        *study.local.glob("prefect/*.db*"),
        *study.local.glob("artifacts/**/*.*"),
    ]:
        assert b"Testpatient" not in file.read_bytes(), file


def test_a_refused_case_counts_as_an_error_and_the_review_says_how_many(first, tmp_path):
    study = copied(first, tmp_path)
    for number in range(12):
        pixels = draw_phantom(5000 + number, 0, diseased=number >= 8)
        folder = tmp_path / "far" / ("pneumonia" if number >= 8 else "normal")
        save_phantom(255 - pixels if number in (0, 1, 8) else pixels, folder / f"{number}.png")
    command(study.root, "cxr", "data", "add", tmp_path / "far", "--external", "far")
    command(study.root, "cxr", "run")
    far = output(study, "predictions.csv").query("split == 'external.far'")
    refused = far[far["status"] != "ok"]
    assert (len(far), list(refused["predicted"])) == (12, ["1", "1", "1"])
    figures = read_json(study.outputs / "metrics.json")["external"]["far"]
    assert (figures["refused"], figures["sensitivity"], figures["specificity"]) == (3, 0.75, 0.75)
    page = Path(json_of(study.root, "cxr", "review")["page"]).read_text()
    assert "refused 3 of these images: 1 positive and 2 negative" in page
    assert champions(study)[0] == [1]
