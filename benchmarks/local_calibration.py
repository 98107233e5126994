"""How good a threshold 100 local patients give: python benchmarks/local_calibration.py STUDY

STUDY has been through `cxr recalibrate`, so that no patient in it was trained on. Each draw sets the threshold on 100
of its patients, as the calibrate stage does, and measures it on all the others. This reads the test split's scores.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit

from cxr.evaluation.calibration import fit_calibration
from cxr.evaluation.cases import Cases
from cxr.evaluation.threshold import choose_threshold
from cxr.gate.sample_size import aim_of_threshold
from cxr.study import Study, artifacts

PATIENTS, DRAWS, CLOSE = 100, 1000, 0.05


def draw(study: Study, patients: pd.DataFrame, rng: np.random.Generator) -> dict[str, float]:
    shuffled = patients.sample(frac=1, random_state=rng)
    local, others = shuffled[:PATIENTS], shuffled[PATIENTS:]
    calibration = fit_calibration(local["logit"], local["label"])
    cases = Cases.of(local.assign(score=calibration.score(local["logit"])))
    aim = aim_of_threshold(cases.patients_by_class, Cases.of(others).patients_by_class, study.settings.promotion)
    threshold = choose_threshold(cases, study.settings.threshold, aim)
    ill, healthy = (calibration.probability(others.loc[others["label"] == label, "logit"]) for label in (1, 0))
    specificity, best = (np.mean(healthy < cut) for cut in (threshold, ill[ill >= threshold].min()))
    return {
        "sensitivity": np.mean(ill >= threshold),
        "specificity": specificity,
        "best specificity at that sensitivity": best,
        "draws within 5 points of it": best - specificity <= CLOSE,
    }


if __name__ == "__main__":
    study, rng = Study(Path(sys.argv[1])), np.random.default_rng(0)
    scored = artifacts.PREDICTIONS.read(study).query("split in ('val', 'test') and status == 'ok'")
    scored["group"] = scored["path"].map(artifacts.SPLITS.read(study).set_index("path")["group"])
    logits = logit(scored["probability"])
    patients = scored.assign(logit=logits, score=logits, refusal="").drop_duplicates("group")
    draws = pd.DataFrame([draw(study, patients, rng) for _ in range(DRAWS)], dtype=float)
    print(f"{len(patients)} patients, {DRAWS} draws")
    print(draws.describe(percentiles=[0.05, 0.95]).loc[["mean", "5%", "95%"]].T.map("{:.1%}".format))
