"""Fit each finding's calibration and threshold on validation, and write the model folder."""

import shutil

import numpy as np

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.split_plan import planned_shares
from cxr.errors import CxrError
from cxr.evaluation.auc import auc
from cxr.evaluation.calibration import fit_calibration
from cxr.evaluation.cases import Cases
from cxr.evaluation.operating_point import OperatingPoint
from cxr.evaluation.threshold import choose_threshold
from cxr.gate.sample_size import aim_of_threshold
from cxr.labels.task import Targets, Task, cases_of, figure_key, logit_column
from cxr.model.folder import ModelSpec
from cxr.process.progress import logger
from cxr.settings import Accepted
from cxr.stages.inputs import validation_cases
from cxr.study import Study, artifacts


def run(study: Study) -> None:
    settings, key = study.settings, StudyKey(study.key)
    trained, recipe = artifacts.TRAINED_MODEL.read(study), artifacts.FITS.read(study).fits[0].recipe
    task, development, validation = Task(settings.task), artifacts.DEVELOPMENT.read(study), validation_cases(study)
    learnt, points = task.among(development), list[OperatingPoint]()
    set_aside = {finding.name: "It was too rare to learn." for finding in task.findings if finding not in learnt}
    share = planned_shares(development.assign(given_split=""), settings.split).test
    # From the shares, so that nothing about the test split itself reaches the model.
    in_test = Targets.of(development).patients(development["group"]) * share / (1 - share)
    assert trained.reference
    for output, (finding, (negative, positive)) in enumerate(zip(learnt, in_test, strict=True)):
        frame = cases_of(validation, finding)
        logits = frame[logit_column(finding.column, recipe)].to_numpy(float)
        calibration = fit_calibration(logits, frame["label"], settings.evaluation.prevalence_of(finding.name))
        refusal = np.where(frame["refused"] > 0, "refused", "")
        cases = Cases.of(
            frame.assign(score=calibration.score(logits) - calibration.shift, predicted=0, refusal=refusal)
        )
        aim = aim_of_threshold(cases.patients_by_class, (positive, negative), settings.promotion.of(finding.name))
        try:
            threshold = calibration.at_the_clinic(choose_threshold(cases, settings.threshold.of(finding.name), aim))
        except CxrError as error:
            if not points and finding is learnt[-1]:
                raise
            logger.warning(f"{finding.name} is set aside. {error}")
            set_aside[finding.name] = "It had too few patients for its threshold."
            continue
        points.append(OperatingPoint(finding=finding.name, output=output, calibration=calibration, threshold=threshold))
        key_of_auc = figure_key("auc", finding.name, task.has_several)
        trained.reference.performance[key_of_auc] = tuple(auc(cases.by_patient()).model_dump().values())
    cuts = "a threshold for each finding" if task.has_several else f"the threshold {points[0].threshold:.4f}"
    logger.info(f"{recipe} goes forward, with {cuts}")

    artifacts.MODEL.at(study).mkdir(exist_ok=True)
    for name in trained.files:
        shutil.copyfile(artifacts.TRAINING.at(study) / name, artifacts.MODEL.at(study) / name)
    accepted = settings.data.model_dump(include=set(Accepted.model_fields))
    seen = key.fingerprints(development)
    about = {"task": settings.task.name, "findings": points, "set_aside": set_aside, "accepted": accepted}
    artifacts.MODEL_SPEC.write(study, ModelSpec(**dict(trained), **about, key_id=key.id, seen=seen))
