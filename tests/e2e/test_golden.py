"""Each result that a study keeps, on fixed inputs. If one changes, its version in `cxr/versions.py` must too.

After raising a version, record the new result: CXR_RECORD_GOLDEN=1 pytest tests/e2e/test_golden.py
"""

import io
import json
import os
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from dicom_files import write_dicom
from networks import drawn_weights
from PIL import Image
from safetensors.torch import load_file
from scipy.special import expit
from studies import RELEASES, output, reopened, run_stages, unpacked, write

from cxr import versions
from cxr.evaluation import curves
from cxr.evaluation.cases import Cases
from cxr.evaluation.metrics import summarise
from cxr.evaluation.subgroups import subgroups
from cxr.evaluation.threshold import choose_threshold
from cxr.files import file_digest, read_json, value_digest, write_json
from cxr.gate.comparisons import Pair
from cxr.gate.findings import Evidence
from cxr.gate.sample_size import aim_of_threshold
from cxr.gate.verdict import judge
from cxr.imaging.pixel_store import PixelStore
from cxr.intake.changes import add_images
from cxr.intake.new_study import create_study
from cxr.model.drift_reference import describe_validation
from cxr.model.predictor import Model
from cxr.monitoring.drift import compare, compare_auc
from cxr.monitoring.outcomes import against_floor
from cxr.promotion.evidence import HeldOutScores
from cxr.settings import ThresholdSettings
from cxr.stages.inputs import images_in_use
from cxr.study import artifacts
from cxr.study.params import flattened

GOLDEN = Path(__file__).with_name("golden.json")
SETTINGS = [
    *("train.recipes=[finetune, pneumonia-cnn, covid-cnn, sweep]", "train.epochs=2", "train.batch_size=8"),
    *("train.precision=fp32", "train.device=cpu", "sweep.heads=[2, 8, 11]", "sweep.folds=2"),
    *("finetune.head=[2, 16]", "finetune.normalise_detail=[false, true]", "train.mirror=false"),
    *("split.train=0.5", "split.val=0.25", "split.test=0.25", "split.folds=2", "threshold.sensitivity=0.7"),
]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Its images are the same bytes on every processor, which freshly drawn phantoms are not."""
    return unpacked(RELEASES[0], tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def golden(released, tmp_path_factory):
    """A study of those images and one duplicate, through every stage."""
    folder = tmp_path_factory.mktemp("golden")
    rows = [f"{n}.png,{n % 2},p{n // 2 if n < 4 else n},{'FM'[n % 3 > 0]},{20 + 2 * n}" for n in range(30)]
    table = write(folder / "labels.csv", "file,label,patient,sex,age", *rows, "copy.png,0,p99,F,50")
    for file in released.raw.glob("batch-*/*.png"):
        write(folder / "images" / file.name).write_bytes(file.read_bytes())
    (folder / "images/copy.png").write_bytes((folder / "images/8.png").read_bytes())
    backbone = drawn_weights(folder, "test_resnet.ours")
    study = create_study(folder / "study", "pneumonia")
    study = reopened(study, *SETTINGS, f"finetune.backbone={backbone}", f"sweep.backbones=[{backbone}]")
    add_images(study, folder / "images", table)
    with pytest.MonkeyPatch.context() as patch:
        # Each maker of processors has its own stream for dropout.
        patch.setattr("torch.nn.functional.dropout", portable_dropout)
        run_stages(study, *versions.STAGES)
    return study


def portable_dropout(values, share, training, _):
    return values * (torch.rand(values.shape) >= share) / (1 - share) if training else values


def digest(study, *names):
    """Without `picture`, a hash of pixels that another processor may round differently."""
    return {name: value_digest(output(study, name).drop(columns="picture", errors="ignore").to_csv()) for name in names}


def scored(seed, gap, count=400):
    rng, label = np.random.default_rng(seed), np.arange(count) // 2 % 2
    score = gap * (label - 0.5) + rng.normal(size=count)
    cases = {"group": np.arange(count) // 2, "label": label, "logit": score, "drift_logit": score, "score": score}
    cases |= {"probability": expit(score), "predicted": score > -0.3, "sex": np.where(np.arange(count) < 200, "F", "M")}
    return pd.DataFrame(cases).assign(refusal="", refused=False, seen_picture=False, seen_patient=False)


def drawn_reference(rng):
    reference = describe_validation(scored(0, 3), rng.normal(size=(400, 12)) * np.arange(1, 13))
    reference.performance = {"auc": tuple(summarise(scored(0, 3)).by_patient["auc"].model_dump().values())}
    return reference


def ingest(golden, _):
    return digest(golden, "manifest.csv")


def validate(golden, _):
    audit = read_json(golden.outputs / "audit.json")
    return digest(golden, "cohort.csv", "excluded.csv") | audit | {"checks": [c["observed"] for c in audit["checks"]]}


def split(golden, _):
    return digest(golden, "splits.csv", "development.csv")


def train(golden, _):
    history = pd.read_csv(golden.outputs / "training/history.csv").sort_values(["recipe", "epoch"])
    trials = pd.read_csv(golden.outputs / "leaderboard.csv").query("recipe == 'sweep'").sort_values("head")
    settings = {fit["recipe"]: fit["settings"] for fit in read_json(golden.outputs / "training/fits.json")["fits"]}
    return {
        **history[["train_loss", "val_loss", "lr"]].to_dict("list"),
        "cv_loss": list(trials["cv_loss"]),
        **{name: own | {"device": "", "backbones": ""} for name, own in settings.items()},
        "reference": drawn_reference(np.random.default_rng(0)).model_dump(mode="json", exclude={"performance", "axes"}),
    }


def calibrate(golden, _):
    probabilities = output(golden, "predictions.csv").query("split == 'val'")["probability"].astype(float)
    spec, drawn = artifacts.MODEL_SPEC.read(golden), Cases.of(scored(0, 2.5))
    aim = aim_of_threshold((100, 100), (50, 50), golden.settings.promotion)
    return {
        "threshold": spec.findings[0].threshold,
        "val": list(probabilities),
        "accepted": spec.accepted.model_dump(mode="json"),
        "seen": len(spec.seen),
        "auto": choose_threshold(drawn, ThresholdSettings(sensitivity="auto"), aim),
    }


def evaluate(golden, _):
    """Intervals on the study's few images would differ between processors, so those are of drawn scores."""
    cases = scored(0, 2)
    plots = {plot.__name__: plot(cases) for plot in (curves.roc, curves.precision_recall, curves.reliability)}
    return read_json(golden.outputs / "metrics.json")["test"] | {
        "summary": summarise(cases, 0.1).model_dump(),
        "subgroups": [group.summary.metrics["auc"].model_dump() for group in subgroups(cases, 30)],
        "plots": {name: [len(points), *points.mean(numeric_only=True)] for name, points in plots.items()},
    }


def guard(golden, _):
    weights = load_file(golden.outputs / "model/guard.safetensors")
    return {name: 100 * weights[name].abs().mean().item() for name in weights if "running" in name or name == "floor"}


def pixel_cache(golden, released):
    grey = np.asarray(Image.open(released.raw / "batch-0001/1.png"))
    deep, hot, jpeg = grey.astype(np.uint16) * 16, grey.astype(np.uint16), io.BytesIO()
    hot[9, 9] = 60000
    Image.fromarray(grey).save(jpeg, "JPEG")
    folder, circle = golden.root.parent, {"CenterOfCircularShutter": [32, 32], "RadiusOfCircularShutter": 25}
    (folder / "a.jpg").write_bytes(jpeg.getvalue())
    files = [
        folder / "a.jpg",
        write_dicom(folder / "window", deep, WindowCenter=2000, WindowWidth=3000, PatientOrientation=["R", "F"]),
        write_dicom(
            folder / "shutter", ~grey, PhotometricInterpretation="MONOCHROME1", ShutterShape="CIRCULAR", **circle
        ),
        write_dicom(folder / "hot", hot),
    ]
    found = {}
    for reader in (1, 2):
        store, digests = PixelStore(folder / "cache", reader), [*map(file_digest, files)]
        pixels, rows = store.load(digests, files)
        for file, row, name in zip(files, rows, digests, strict=True):
            facts = asdict(store.decode({name: file})[name]) | {"picture": ""}
            found[f"{file.name} {reader}"] = facts | {
                "quarters": pixels[row].reshape(2, 112, 2, 112).mean((1, 3)).ravel().tolist()
            }
    return found


def feature_cache(golden, _):
    (file,) = golden.feature_cache.glob("*/*.npz")
    with np.load(file) as stored:
        return {"means": stored["features"].mean(0)[:12].tolist()}


def gate(_, released):
    run_stages(released, "ingest", "validate", "split")
    scores = HeldOutScores(released, images_in_use(released), {1: Model(artifacts.MODEL.at(released))}, 1, [])
    ours, theirs, first = scored(0, 3.5), scored(1, 3.4), scored(2, 4)
    drawn = Evidence(
        ours, Pair(ours, theirs), Pair(ours, first), {"probe": scored(3, 1)["score"]}, {"far": scored(4, 2)}
    )
    return {
        f"{name} {criterion.key}": [criterion.verdict, criterion.limit, *criterion.estimate.model_dump().values()]
        for name, evidence in {"released": scores.evidence(scores.held_out), "drawn": {"": drawn}}.items()
        for criterion in judge(evidence, released.settings.promotion).criteria
    }


def drift(*_):
    reference = drawn_reference(rng := np.random.default_rng(0))
    checks = compare(reference, scored(1, 2), reference.positions(rng.normal(1, 6, size=(400, 12))))
    checks.append(compare_auc(scored(1, 2), reference.performance["auc"]))
    checks.append(against_floor("sensitivity", [2, 6, 7], [20, 20, 20], 0.9))
    return {check.key: [check.result, check.value, check.p_value] for check in checks}


# A stage's result also rests on the stages before it.
RESULTS = dict(
    zip(map(globals().get, versions.STAGES), accumulate(versions.STAGES.values(), "{} {}".format), strict=True)
)
RESULTS |= {
    guard: versions.GUARD,
    pixel_cache: versions.PIXEL_CACHE,
    feature_cache: versions.FEATURE_CACHE,
    gate: versions.GATE,
    drift: versions.DRIFT,
}


def nearly(value, tolerance):
    if isinstance(value, dict):
        return {key: nearly(part, tolerance) for key, part in value.items()}
    if isinstance(value, list):
        return [nearly(part, tolerance) for part in value]
    return pytest.approx(value, tolerance, tolerance / 100) if isinstance(value, float) else value


@pytest.mark.parametrize("result_of", RESULTS)
def test_a_result_changes_only_with_its_version(result_of, golden, released):
    name, version, recorded = result_of.__name__, RESULTS[result_of], read_json(GOLDEN)
    result = flattened(json.loads(json.dumps(result_of(golden, released))))
    if "CXR_RECORD_GOLDEN" in os.environ and version != recorded.get(name, {}).get("version"):
        recorded[name] = {"version": version, "result": result}
        write_json(GOLDEN, recorded)
    assert version == recorded[name]["version"], "Record the result of the new version, as this file's first lines say"
    tolerance = 5e-3 if name in ("train", "calibrate", "evaluate", "guard") else 2e-4
    assert result == nearly(recorded[name]["result"], tolerance), (
        f"The result of {name} changed, so raise its version in cxr/versions.py"
    )
