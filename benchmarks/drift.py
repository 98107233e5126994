"""How often monitoring raises an alarm on batches of 200.

python benchmarks/drift.py STUDY ELSEWHERE...

At home, the validation patients are parted at random, again and again, into a reference (a small one, then
all the rest) and a batch. Each ELSEWHERE is a folder of another hospital's images, set against the model's own
reference. No test image is read.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import cxr
from cxr.evaluation.metrics import performance_of
from cxr.formats import STORED_SIDE
from cxr.imaging.reader import to_square
from cxr.intake.preview import preview
from cxr.model.drift_reference import describe_validation
from cxr.model.predictor import Model
from cxr.monitoring.drift import Check, compare, compare_auc
from cxr.stages.inputs import pixels_of
from cxr.study import Study, artifacts

BATCH, TRIALS, MOST_IMAGES = 200, 500, 600
UNSEEN = {"seen_picture": False, "seen_patient": False}


def report(title: str, trials: list[list[Check]]) -> None:
    alarms = [[check.key for check in checks if check.result == "drift"] for checks in trials]
    by_check = dict(Counter(key for keys in alarms for key in keys))
    print(f"{title}: alarms in {sum(map(bool, alarms))} of {len(alarms)} batches {by_check}", flush=True)


def at_home(study: Study, model: Model, rng: np.random.Generator) -> None:
    cases = artifacts.DEVELOPMENT.read(study).query("split == 'val'").reset_index(drop=True)
    pixels, rows = pixels_of(study, cases)
    cases = cases.join(model.score(pixels, rows)[0]).assign(**UNSEEN)
    cases["refused"] = cases["refusal"] != ""
    features = np.concatenate([model.engine(pixels[part]).features for part in np.array_split(rows, len(rows) // 16)])
    for size in (80, len(cases) - BATCH):
        for patients_known in (True, False) if 80 <= size <= len(cases) - BATCH else ():
            trials = []
            for _ in range(TRIALS):
                order = np.argsort(rng.permutation(len(cases))[pd.factorize(cases["group"])[0]], kind="stable")
                known, batch = cases.iloc[order[:size]], cases.iloc[order[-BATCH:]]
                reference = describe_validation(known, features[order[:size]])
                reference.performance = performance_of(known)
                batch = batch if patients_known else batch.assign(group=batch["path"])
                checks = compare(reference, batch, reference.positions(features[order[-BATCH:]]))
                trials.append([*checks, compare_auc(batch, reference.performance["auc"])])
            report(f"at home, a reference of {size}, patient ids {'known' if patients_known else 'unknown'}", trials)


def elsewhere(folder: Path, study: Study, model: Model, rng: np.random.Generator) -> None:
    images = (
        preview(study.settings, [folder], None, set())[0]
        .sample(frac=1, random_state=0)[:MOST_IMAGES]
        .reset_index(drop=True)
    )
    pixels = np.array([to_square(cxr.read_image(file), STORED_SIDE) for file in images["file"]])
    logits, refusals, positions = model.observe(pixels, np.arange(len(images)))
    (cases,) = model.calibrated(logits, refusals)
    cases = cases.assign(group=images["patient"].where(images["patient"] != "", images["path"]), label=-1, **UNSEEN)
    batches = [rng.permutation(len(cases))[:BATCH] for _ in range(TRIALS)]
    trials = [compare(model.spec.reference, cases.iloc[batch], positions[batch]) for batch in batches]
    report(f"{folder}, {len(cases)} images of {cases['group'].nunique()} patients", trials)


if __name__ == "__main__":
    home, generator = Study(Path(sys.argv[1])), np.random.default_rng(0)
    champion = cxr.load_model(artifacts.MODEL.at(home))
    print(champion.spec.architecture)
    at_home(home, champion, generator)
    for other in sys.argv[2:]:
        elsewhere(Path(other), home, champion, generator)
