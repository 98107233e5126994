"""Fit each finding's calibration and threshold on validation, and write the model folder."""

import shutil

import pandas as pd

from cxr.cohort.fingerprints import StudyKey
from cxr.evaluation.calibration import fit_calibration
from cxr.evaluation.metrics import performance_of
from cxr.evaluation.operating_point import OperatingPoint
from cxr.evaluation.threshold import choose_threshold
from cxr.labels.task import Task, cases_of
from cxr.model.folder import ModelSpec
from cxr.process.progress import logger
from cxr.settings import Accepted
from cxr.stages.inputs import logit_columns
from cxr.study import Study, artifacts


def run(study: Study) -> None:
    settings, key = study.settings, StudyKey(study.key)
    trained, recipe = artifacts.TRAINED_MODEL.read(study), artifacts.FITS.read(study).fits[0].recipe
    validation, points, scored = artifacts.VALIDATION.read(study), [], []
    for position, finding in enumerate(Task(settings.task).findings):
        cases = cases_of(validation, position)
        logits, labels = cases[logit_columns(cases, recipe)[position]].to_numpy(float), cases["label"].to_numpy()
        calibration = fit_calibration(logits, labels)
        threshold = choose_threshold(calibration.probability(logits), labels, cases["group"], settings.threshold)
        points.append(OperatingPoint(finding=finding.name, calibration=calibration, threshold=threshold))
        scored.append(cases.join(points[-1].scores(logits, cases["refused"].to_numpy(bool)).set_axis(cases.index)))
        logger.info(f"{recipe} goes forward, with the threshold {threshold:.4f}")
    assert trained.reference
    trained.reference.performance = performance_of(pd.concat(scored))

    artifacts.MODEL.at(study).mkdir(exist_ok=True)
    for name in trained.files:
        shutil.copyfile(artifacts.TRAINING.at(study) / name, artifacts.MODEL.at(study) / name)
    accepted = settings.data.model_dump(include=set(Accepted.model_fields))
    seen = key.fingerprints(artifacts.DEVELOPMENT.read(study))
    spec = ModelSpec(
        **dict(trained), task=settings.task.name, findings=points, accepted=accepted, key_id=key.id, seen=seen
    )
    artifacts.MODEL_SPEC.write(study, spec)
