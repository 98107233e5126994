"""Fit the calibration and the threshold on validation, and write the model folder."""

import sys

from cxr.config import Accepted
from cxr.data.classes import negative_name, positive_name
from cxr.data.identity import StudyKey
from cxr.data.images import READER_VERSION
from cxr.data.pixel_store import SIDE
from cxr.errors import CxrError
from cxr.evaluation.calibration import fit_calibration
from cxr.evaluation.drift import performance_of
from cxr.evaluation.threshold import choose_threshold
from cxr.files import read_csv, read_json
from cxr.inference.model_folder import ModelSpec, Preprocessing, write_model
from cxr.study import Study


def run(study: Study) -> None:
    task, training = study.settings.task, study.outputs / "training"
    if not (training / "companions.json").is_file():
        raise CxrError("outputs/training lacks the guard, so an earlier cxr made it. Train again: cxr run")
    summary, companions = (read_json(training / name) for name in ("fits.json", "companions.json"))
    best = summary["fits"][0]
    validation = read_csv(training / "validation.csv", label=int, refused=int)
    logits, labels = validation[best["recipe"]].to_numpy(float), validation["label"].to_numpy()
    calibration = fit_calibration(logits, labels)
    probabilities = calibration.probability(logits)
    threshold = choose_threshold(probabilities, labels, validation["group"].to_numpy(), study.settings.threshold)
    calls = (probabilities >= threshold) | (validation["refused"] == 1)
    cases = validation.assign(score=calibration.score(logits), probability=probabilities, predicted=calls)
    companions["reference"]["performance"] = performance_of(cases)
    key, positive = StudyKey(study.key), positive_name(task)
    spec = ModelSpec(
        task=task.name,
        architecture=best["settings"]["architecture"],
        preprocessing=Preprocessing(reader=READER_VERSION, stored_side=SIDE, input_side=best["settings"]["input_side"]),
        classes=(negative_name(positive), positive),
        accepted=study.settings.data.model_dump(include=set(Accepted.model_fields)),
        calibration=calibration,
        threshold=threshold,
        synthetic=summary["synthetic"],
        weights_sha256=best["weights_sha256"],
        key_id=key.id,
        seen=key.fingerprints(read_csv(study.outputs / "development.csv")),
        **companions,
    )
    write_model(study.model, spec, training)
    print(f"{best['recipe']} goes forward, with the threshold {spec.threshold:.4f}", file=sys.stderr)
