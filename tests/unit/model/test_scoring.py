"""A model folder of each kind at work, with drawn weights and no study."""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pydicom
import pytest
import torch
from dicom_files import write_dicom
from laterals import draw_lateral
from networks import chests, drawn_weights, phantom_guard
from PIL import Image
from platformdirs import user_cache_path
from safetensors.torch import save_file
from studies import chest, command, draw, manifest_of, python_says

import cxr
from cxr.errors import CxrError
from cxr.files import file_digest, read_json, write_json
from cxr.guard.network import Guard
from cxr.imaging.reader import to_square
from cxr.intake.changes import add_images
from cxr.labels.task import Targets
from cxr.model.engines.with_onnx import OnnxEngine
from cxr.model.folder import ModelSpec, Preprocessing
from cxr.model.gradcam import heat_maps
from cxr.model.onnx_export import export_onnx
from cxr.model.result_files import write_results
from cxr.models import build
from cxr.networks.architecture import Architecture
from cxr.networks.backbones import BackboneClassifier
from cxr.networks.classifier import weights_of
from cxr.networks.cnns import CNNS
from cxr.networks.heads import Head
from cxr.networks.preprocessing import logits_and_features
from cxr.networks.pretrained import load_pretrained
from cxr.stages.train_outputs import save_model
from cxr.training.results import Epoch, Fit, RecipeResult

KINDS = [*CNNS, "test_resnet.ours", "test_vit.ours"]
ENSEMBLE, WEIGHTS = "covid-cnn test_resnet.ours", "weights.safetensors"
FORMAT_1 = {
    "format": 1,
    "task": "tb",
    "architecture": "covid-cnn",
    "preprocessing": {"stored_side": 224, "input_side": 150, "standardisation": "per image"},
    "classes": ["healthy", "tb"],
    "calibration": {"slope": 2.0, "intercept": -0.5},
    "threshold": 0.4,
    "synthetic": True,
    "key_id": "0" * 20,
    "seen": [],
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    pixels, rows, made = chests(range(20)), np.arange(20), {}
    for kind in [*KINDS, ENSEMBLE]:
        torch.manual_seed(0)
        made[kind], fits = tmp_path_factory.mktemp("model"), []
        for name in kind.split():
            architecture = Architecture(name, None if name in CNNS else 11)
            backbone = architecture.head and load_pretrained(drawn_weights(tmp_path_factory.mktemp("w"), name), Path())
            network = BackboneClassifier(backbone, Head(11, backbone.width)) if backbone else build(name)
            (logits,), features = logits_and_features([network], torch.from_numpy(pixels))
            outputs = logits.numpy(), features.numpy()
            history = [Epoch(1, 0, 0, 0, 0)]
            fit = Fit(
                architecture, {"lr": 1}, weights_of(network), *outputs, *history, history, 0, network.input_side, "", ""
            )
            fits.append(fit)
        result = RecipeResult(kind, [fits], Targets(rows[:, None] % 2))
        cases = pd.DataFrame({"group": rows, "refused": 0})
        trained = save_model(made[kind], result, Preprocessing.at(), phantom_guard(), cases, True)
        # Drawn weights tell images apart only faintly. This spreads their probabilities, and any error with them.
        slope = float(1 / result.val_logits.std())
        calibration = {"slope": slope, "intercept": -slope * float(result.val_logits.mean())}
        findings = [{"finding": "tb", "calibration": calibration, "threshold": 0.4}]
        spec = ModelSpec(**dict(trained), task="tb", findings=findings, accepted={}, key_id="0", seen=[])
        write_json(made[kind] / "model.json", spec.model_dump(mode="json"))
    return made


@pytest.mark.parametrize("kind", ["test_vit.ours", ENSEMBLE])
def test_onnx_and_torch_agree_whatever_the_batch(folders, kind, tmp_path):
    model, upright = cxr.load_model(folders[kind]), chests(range(100, 119))
    side = to_square(draw_lateral(0) / 255, 224)
    pixels = np.concatenate([upright, 255 - upright[:1], upright[:1].transpose(0, 2, 1), side[None]])
    count = len(pixels)
    (together,) = model.score(pixels, np.arange(count))
    assert together["probability"][:19].std() > 0.1
    assert list(together["predicted"][19:]) == [1, 1, 1]
    assert "lateral" in together["refusal"].iloc[-1]
    assert isinstance(model.engine, OnnxEngine)
    (by_torch,) = model.calibrated(*model.networks(pixels)[::2])
    np.testing.assert_allclose(by_torch["probability"], together["probability"], atol=1e-3)
    assert list(by_torch["refusal"]) == list(together["refusal"])

    description = read_json(export_onnx(model, tmp_path / "model.onnx"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for size in (1, count):
        answers = [session.run(None, {"pixels": pixels[start : start + size]}) for start in range(0, count, size)]
        probability, refusal = map(np.concatenate, zip(*answers, strict=True))
        np.testing.assert_allclose(probability, [*together["probability"][:19], 1, 1, 1], atol=1e-3)
        assert [description["refusals"].get(str(code), "") for code in refusal] == list(together["refusal"])
    assert description["threshold"] == 0.4
    assert os.path.dirname(cxr.__file__).encode() not in (tmp_path / "model.onnx").read_bytes()  # noqa: PTH120


@pytest.mark.parametrize("kind", KINDS)
def test_grad_cam_lights_up_the_place_that_raises_the_logit(folders, kind):
    """The head is set to look for whatever a patch adds to the features."""
    network, pixels = cxr.load_model(folders[kind]).networks.members[0], np.full((224, 224), 100, np.uint8)
    pixels[:4], pixels[-4:] = 0, 255  # so that the patch hardly changes the standardisation
    patched = pixels.copy()
    patched[40:72, 140:172] = (
        np.random.default_rng(0).integers(2, size=(32, 32)).repeat(4, 0).repeat(4, 1)[:32, :32] * 255
    )
    before, after = (logits_and_features([network], torch.from_numpy(image[None]))[1][0] for image in (pixels, patched))
    wanted = torch.nn.Linear(len(after), 1)
    wanted.weight.data[0] = (after - before) - (after - before) @ before * before / (before @ before)
    network.head = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), wanted)
    network.log_odds = lambda outputs: outputs
    heat = heat_maps(network, patched[None], [0])[0, 0].numpy()
    row, column = np.array(np.unravel_index(heat.argmax(), heat.shape)) * 224 / len(heat)
    assert (row, column) == (pytest.approx(56, abs=28), pytest.approx(156, abs=28))


def test_an_ensemble_answers_with_the_mean_of_its_members_and_scoring_imports_no_training(folders, tmp_path):
    model, pixels = cxr.load_model(folders[ENSEMBLE]), chests(range(3))
    alone = [logits_and_features([member], torch.from_numpy(pixels))[0][0][:, 0] for member in model.networks.members]
    np.testing.assert_allclose(model.score(pixels, np.arange(3))[0]["logit"], (alone[0] + alone[1]) / 2, atol=1e-5)
    files = [str(draw(tmp_path / "a.png", 0))]
    assert list(write_results(model, files, model.predict(files), tmp_path / "overlays", None)) == []
    assert Image.open(tmp_path / "overlays/a.png.gradcam.png").width == 512
    code = (
        f"import sys, cxr; print(cxr.load_model('{folders['covid-cnn']}').predict('a.png')['status'][0],"
        "[name for name in sys.modules if name.startswith(('cxr.training', 'cxr.recipes', 'cxr.services'))])"
    )
    assert python_says(tmp_path, code) == "ok []"


@pytest.mark.parametrize("name", CNNS)
def test_a_cnns_map_is_laid_where_its_cells_look(name):
    network = build(name)
    for parameter in network.parameters():
        parameter.data.fill_(0.01)
    layers = [
        torch.nn.AvgPool2d(x.kernel_size, x.stride) if isinstance(x, torch.nn.MaxPool2d) else x
        for x in network.features
    ]
    image = torch.ones(1, 1, network.input_side, network.input_side, requires_grad=True)
    maps = torch.nn.Sequential(*layers)(image)
    start, length = network.map_span
    for cell in (0, maps.shape[2] - 1):
        seen = torch.autograd.grad(maps[0, 0, cell, cell], image, retain_graph=True)[0][0, 0].sum(1).nonzero()
        assert seen.float().mean() + 0.5 == pytest.approx(start + (cell + 0.5) * length / maps.shape[2], abs=0.5)


def test_predict_scores_the_rest_beside_bad_files_and_keeps_names_as_text(folders, tmp_path):
    good = [draw(tmp_path / "in" / name, number) for number, name in enumerate(["a/x.png", "b/x.png", "b/x.jpg"])]
    draw(tmp_path / "=SUM(1).png", 4)
    draw(tmp_path / "in/.hidden.png", 5)
    draw(tmp_path / "in" / os.fsdecode(b"caf\xe9.png"), 6)
    Image.open(good[0]).rotate(90).save(tmp_path / "in/turned.png")
    (tmp_path / "in/cut.png").write_bytes(good[0].read_bytes()[:500])
    os.mkfifo(tmp_path / "in/pipe")
    words = ["cxr", "predict", "in", "=SUM(1).png", "gone.png", "--model", folders["covid-cnn"]]
    command(tmp_path, *words, "--out", "in/scores.csv", "--explain", "in/why")
    again = command(tmp_path, *words, "--out", "in/scores.csv")

    table = pd.read_csv(tmp_path / "in/scores.csv", index_col="path")
    assert dict(table["status"].str.split(":").str[0]) == {
        **dict.fromkeys(["in/a/x.png", "in/b/x.jpg", "in/b/x.png", "'=SUM(1).png", r"in/caf\xe9.png"], "ok"),
        **{"in/turned.png": "refused", "in/cut.png": "unreadable", "gone.png": "unreadable"},
    }
    assert "sideways" in table.loc["in/turned.png", "status"]
    assert table["probability"].notna().equals(table["status"] == "ok")
    assert "5 scored" in again.stderr
    assert "1 passed over (a system or hidden file)" in again.stderr
    assert len(list(tmp_path.glob("in/why/**/*.gradcam.png"))) == 5
    overlay = np.asarray(Image.open(tmp_path / "in/why/in/b/x.jpg.gradcam.png"), int)
    assert overlay.shape[0] > overlay.shape[1] == 512  # the caption is below the picture
    assert (overlay[:512, :, 0] - overlay[:512, :, 2]).max() > 100
    assert "does not exist" in command(tmp_path, "cxr", "predict", "gone.png", status=1).stderr


def with_spec(folder, tmp_path, change):
    folder = shutil.copytree(folder, tmp_path / "changed")
    write_json(folder / "model.json", change(read_json(folder / "model.json")))
    return cxr.load_model(folder)


def test_what_ingest_leaves_out_is_refused_for_the_same_reason(folders, new_study, source, tmp_path):
    tags = [
        {},
        {"ViewPosition": "LL"},
        {"ViewPosition": "RLO"},
        {"BodyPartExamined": "ABDOMEN"},
        {"SeriesDescription": "AI overlay"},
        {"PresentationIntentType": "FOR PROCESSING"},
        {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
    ]
    files = [write_dicom(source / f"normal/{number}.dcm", chest(0), **own) for number, own in enumerate(tags)]
    files.append(write_dicom(source / "normal/side.dcm", draw_lateral(0), ViewPosition="PA"))
    add_images(study := new_study(), source)
    reasons = manifest_of(study)["reason"]
    assert list(reasons != "") == [False, *7 * [True]]
    for given in (files, [file.read_bytes() for file in files]):
        scores = cxr.load_model(folders["covid-cnn"]).predict(given)
        assert list(scores["status"]) == ["ok", *("refused: " + reasons[1:])]
        assert list(scores["probability"].notna()) == [True, *7 * [False]]

    accepted = {"views": ["PA", "lateral"], "keep_secondary_captures": True}
    statuses = with_spec(folders["covid-cnn"], tmp_path, lambda spec: spec | {"accepted": accepted}).predict(files)
    assert list(statuses["status"][[1, 6]]) == ["ok", "ok"]


def test_a_stored_model_keeps_its_reader_and_claims_no_normal_chest(folders, tmp_path):
    def as_released(spec):
        (member,), check = spec["members"], spec["self_check"]
        with torch.no_grad():  # a guard of then saw the whole picture
            guard = Guard.restored(phantom_guard().state_dict(), trims_borders=False)
            logit = guard.logits(torch.from_numpy(now.stored(now.read(folders["covid-cnn"] / "self_check.png"))[None]))
        return FORMAT_1 | {
            **{"format": 2, "classes": ["normal", "covid"], "threshold": 1, "reference": spec["reference"]},
            **{"calibration": spec["findings"][0]["calibration"], "weights_sha256": member["sha256"]},
            **{"guard_sha256": spec["guard"]["sha256"], "self_check_sha256": check["sha256"]},
            "self_check": {"logit": check["logits"][0], "guard_logit": logit[0, 0, 0].item()},
        }

    now = cxr.load_model(folders["covid-cnn"])
    before = with_spec(folders["covid-cnn"], tmp_path, as_released)
    plain = write_dicom(tmp_path / "plain.dcm", chest(0))
    mirrored = write_dicom(tmp_path / "mirrored.dcm", chest(0)[:, ::-1], PatientOrientation=["R", "F"])
    untold = write_dicom(tmp_path / "untold.dcm", chest(0)[:, ::-1])
    new, old = (model.predict([plain, mirrored, untold]) for model in (now, before))
    assert abs(new["probability"][0] - new["probability"][2]) > 0.01
    assert list(new["probability"][[0, 0, 2]]) == pytest.approx(list(new["probability"]), abs=1e-4)
    assert list(new["probability"][[0, 2, 2]]) == pytest.approx(list(old["probability"]), abs=1e-4)
    assert set(old["prediction"]) == {"not covid"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("upgrade", ["resize", "activation"])
def test_a_library_that_changes_the_answers_is_noticed_at_loading(folders, kind, upgrade, monkeypatch):
    if upgrade == "resize":
        resize = Image.Image.resize
        monkeypatch.setattr(Image.Image, "resize", lambda image, size, _: resize(image, size, Image.Resampling.NEAREST))
    else:
        monkeypatch.setattr(torch.nn.ReLU, "forward", lambda _, values: torch.nn.functional.leaky_relu(values, 0.1))
    with pytest.raises(CxrError, match="no longer answers as it did"):
        _ = cxr.load_model(folders[kind]).networks


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "guard.safetensors").unlink(), "guard.safetensors is not the file"),
        (lambda folder: (folder / "self_check.png").unlink(), "self_check.png is not the file"),
        (
            lambda folder: write_json(folder / "model.json", read_json(folder / "model.json") | {"self_check": None}),
            "damaged",
        ),
        (lambda folder: write_json(folder / "model.json", {"format": 4}), "format version 4.*Upgrade"),
    ],
)
def test_a_folder_that_is_not_whole_is_refused(folders, tmp_path, damage, message):
    damage(folder := shutil.copytree(folders["covid-cnn"], tmp_path / "model"))
    with pytest.raises(CxrError, match=message):
        cxr.load_model(folder)


def test_a_model_of_format_1_gives_the_answers_that_it_always_gave(tmp_path):
    shapes = {name: tensor.shape for name, tensor in build("covid-cnn").state_dict().items()}
    rng = np.random.RandomState(0)  # its stream never changes
    weights = {name: rng.normal(size=shape) * (2 / np.prod(shape[1:] or 200)) ** 0.5 for name, shape in shapes.items()}
    save_file({name: torch.tensor(values, dtype=torch.float32) for name, values in weights.items()}, tmp_path / WEIGHTS)
    (tmp_path / "model.json").write_text(json.dumps(FORMAT_1 | {"weights_sha256": file_digest(tmp_path / WEIGHTS)}))
    ramp = io.BytesIO()
    Image.fromarray((np.add.outer(np.arange(300) ** 2 // 400, np.arange(260)) % 256).astype(np.uint8)).save(ramp, "PNG")
    model = cxr.load_model(tmp_path)
    # As commit beab5c0 scored it.
    assert model.predict(ramp.getvalue())["probability"].item() == pytest.approx(0.06273, abs=1e-4)
    assert read_json(export_onnx(model, tmp_path / "old.onnx"))["classes"] == ["not tb", "tb"]


def test_a_graph_that_answers_otherwise_is_not_written_even_if_the_guard_refuses_the_examples(
    folders, tmp_path, monkeypatch
):
    model = cxr.load_model(folders["test_resnet.ours"])
    model.networks.screen.network.floor.fill_(2)
    monkeypatch.setattr("cxr.model.engines.graph_export.standardised", lambda images: images)
    with pytest.raises(CxrError, match="does not give the model's answers"):
        export_onnx(model, tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_a_prepared_architecture_scores_without_torch_and_with_only_the_scoring_group(folders, tmp_path):
    expected = cxr.load_model(folders[ENSEMBLE]).predict(image := draw(tmp_path / "a.png", 0))["probability"].item()
    absent = ["torch", "prefect", "dvc", "great_expectations", "mlflow", "sklearn", "matplotlib", "joblib"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); from cxr.cli import main; main()"
    said = command(tmp_path, sys.executable, "-c", code, "predict", image, "--model", folders[ENSEMBLE]).stdout
    assert pd.read_csv(io.StringIO(said))["probability"].item() == pytest.approx(expected)
    refusal = command(tmp_path, sys.executable, "-c", code, "init", "a", "--preset", "demo", status=1).stderr
    assert "which is not installed" in refusal


def test_a_damaged_or_unwritable_cache_of_graphs_leaves_the_scoring_to_torch(folders, tmp_path, monkeypatch):
    image, folder = draw(tmp_path / "a.png", 0), folders["covid-cnn"]
    expected = cxr.load_model(folder).predict(image)["probability"].item()
    for graph in shutil.copytree(user_cache_path("cxr"), tmp_path / "cxr").glob("*.onnx"):
        graph.write_bytes(graph.read_bytes()[:1000])
    for cache in (tmp_path, image):
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        model = cxr.load_model(folder)
        assert model.engine is model.networks
        assert model.predict(image)["probability"].item() == pytest.approx(expected, abs=1e-3)


def test_an_image_gets_one_score_however_a_program_holds_it(folders, tmp_path):
    model, file = cxr.load_model(folders["covid-cnn"]), draw(tmp_path / "images/a.png", 0)
    grey, dicom = chest(0), write_dicom(tmp_path / "a.dcm", chest(0))
    arrays = [cxr.read_image(file), grey, grey * np.uint16(200), np.dstack([grey] * 3), torch.tensor(grey), grey[None]]
    pictures = [Image.open(file), Image.open(file).convert("RGB"), Image.fromarray(grey.astype(np.int32) * 999)]
    forms = [file.parent, file.read_bytes(), pydicom.dcmread(dicom), *arrays, *pictures]
    expected = model.predict(file)["probability"].item()
    for scores in (model.predict(forms), pd.concat(map(model.predict, forms))):
        assert list(scores["probability"]) == pytest.approx([expected] * len(forms), abs=2e-3)
    assert model.predict(np.zeros((9, 9)))["status"].item().startswith("unreadable: it is blank")
    with pytest.raises(CxrError, match="cannot be given as a NoneType"):
        model.predict(None)
    assert model.predict(io.BytesIO(file.read_bytes()))["probability"].item() == expected
    with pytest.raises(CxrError, match="three images or three colours"):
        model.predict(np.stack([grey] * 3))
    assert model.features([file, grey]).shape == (2, 64)
    assert list(model.explain(grey)) == ["tb"]
