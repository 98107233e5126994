"""Fit each finding's calibration and threshold on validation, and write the model folder."""

import shutil

import numpy as np
import pandas as pd

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.split_plan import planned_shares
from cxr.evaluation.auc import auc
from cxr.evaluation.calibration import fit_calibration
from cxr.evaluation.cases import Cases
from cxr.evaluation.operating_point import OperatingPoint
from cxr.evaluation.threshold import choose_threshold
from cxr.gate.sample_size import Patients, aim_of_threshold
from cxr.labels.task import Task, cases_of
from cxr.model.folder import ModelSpec
from cxr.process.progress import logger
from cxr.settings import Accepted, SplitSettings
from cxr.stages.inputs import logit_columns, validation_cases
from cxr.study import Study, artifacts


def run(study: Study) -> None:
    settings, key = study.settings, StudyKey(study.key)
    trained, recipe = artifacts.TRAINED_MODEL.read(study), artifacts.FITS.read(study).fits[0].recipe
    development, validation, points = artifacts.DEVELOPMENT.read(study), validation_cases(study), []
    assert trained.reference
    for position, finding in enumerate(Task(settings.task).findings):
        frame = cases_of(validation, position)
        logits = frame[logit_columns(frame, recipe)[position]].to_numpy(float)
        calibration = fit_calibration(logits, frame["label"], settings.evaluation.prevalence)
        refusal = np.where(frame["refused"] > 0, "refused", "")
        cases = Cases.of(
            frame.assign(score=calibration.score(logits) - calibration.shift, predicted=0, refusal=refusal)
        )
        test = _expected_test_patients(cases_of(development, position), settings.split)
        aim = aim_of_threshold(cases.patients_by_class, test, settings.promotion)
        threshold = calibration.at_the_clinic(choose_threshold(cases, settings.threshold, aim))
        points.append(OperatingPoint(finding=finding.name, calibration=calibration, threshold=threshold))
        trained.reference.performance.setdefault("auc", tuple(auc(cases.by_patient()).model_dump().values()))
        logger.info(f"{recipe} goes forward, with the threshold {threshold:.4f}")

    artifacts.MODEL.at(study).mkdir(exist_ok=True)
    for name in trained.files:
        shutil.copyfile(artifacts.TRAINING.at(study) / name, artifacts.MODEL.at(study) / name)
    accepted = settings.data.model_dump(include=set(Accepted.model_fields))
    seen = key.fingerprints(development)
    spec = ModelSpec(
        **dict(trained), task=settings.task.name, findings=points, accepted=accepted, key_id=key.id, seen=seen
    )
    artifacts.MODEL_SPEC.write(study, spec)


def _expected_test_patients(development: pd.DataFrame, settings: SplitSettings) -> Patients:
    """From the shares, so that nothing about the test split itself reaches the model."""
    share = planned_shares(development.assign(given_split=""), settings).test
    positive, negative = (development.loc[development["label"] == label, "group"].nunique() for label in (1, 0))
    return positive * share / (1 - share), negative * share / (1 - share)
