"""Give new patients a split, record it in the ledger, and list the images in use."""

from itertools import compress

import numpy as np
import pandas as pd

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.ledger import SPLITS, draw_settings
from cxr.cohort.split_plan import validation_folds
from cxr.cohort.splitting import assign, surplus
from cxr.errors import CxrError
from cxr.journal.splits import open_ledger, save_ledger
from cxr.labels.boxes import by_output
from cxr.labels.finding_rules import Finding
from cxr.labels.task import Targets, Task, finding_columns
from cxr.process.progress import logger
from cxr.reports.advice import advice_on_test_size
from cxr.stages.seen_patients import gaps_in_the_check, seen_by
from cxr.stages.starting_models import ancestors_from, starting_folders
from cxr.study import Study, artifacts


def run(study: Study) -> None:
    settings, task = study.settings.split, Task(study.settings.task)
    ledger = open_ledger(study)
    images = artifacts.COHORT.read(study).query("external == ''")
    images = images.assign(split=assign(images, ledger, settings))

    findings = _frequent_findings(images, task, study.settings.data.min_patients)
    logger.info(advice_on_test_size(images, images[images["split"] == "test"], study.settings))
    if ledger.rounds and ledger.rounds[-1]["settings"] != draw_settings(settings):
        logger.info("The split's seed or shares changed. That affects new patients only: nobody moves.")
    ledger.record(images, images["split"], settings)
    save_ledger(study, ledger)

    unused = surplus(images, settings.seed) if settings.balance == "undersample" else pd.Series(False, images.index)
    columns = ["path", *images.filter(regex=r"^label(\.|$)"), "patient", "group", "split"]
    artifacts.UNUSED.write(study, images.loc[unused, columns])
    images = images[~unused]
    artifacts.SPLITS.write(study, images[columns])
    # Training reads only this, so nothing about the test split can reach it or make it stale.
    development = images[images["split"] != "test"].sort_values(["sha256", "path"])
    development = _with_only(development, findings)
    development = development.assign(fold=_folds(study, development)).sort_values("fold", kind="stable")
    development = _with_only(development, _learnable(development, findings))
    development = development.assign(boxes=by_output(development, task.among(development)))
    more = ["fold", "exam", "date", "view", "sha256", "picture", "synthetic", "boxes"]
    artifacts.DEVELOPMENT.write(study, development[[column for column in (*columns, *more) if column in development]])
    if rare := [finding.name for finding in task.findings if finding.column not in development]:
        logger.warning(
            f"too rare to learn, and set aside: {', '.join(rare)}. outputs/audit.html counts their patients."
        )
    sizes, folds = images["split"].value_counts(), development["fold"].max()
    pooled = f". Train and val are pooled, and cross-fitted in {folds} folds" if folds > 1 else ""
    logger.info(", ".join(f"{sizes[split]:,} {split}" for split in SPLITS) + f" images{pooled}")


def _frequent_findings(images: pd.DataFrame, task: Task, least: int) -> list[Finding]:
    """Those with `least` patients in each class. One of them must have both classes in every split."""
    enough = Targets.of(images).patients(images["group"]).min(axis=1) >= least
    by_split = np.array(
        [Targets.of(images[images["split"] == split]).by_class.sum(0).reshape(-1, 2) for split in SPLITS]
    )
    best = np.where(enough, by_split.min(axis=(0, 2)), -1).argmax()
    for split, (negative, positive) in zip(SPLITS, by_split[:, best], strict=True):
        if not (negative and positive):
            raise CxrError(
                f"The {split} split would have {positive} positive and {negative} negative images, and needs both. "
                f"Add images with `cxr data add`, or, unless a folder gives that split, raise split.{split}."
            )
    return list(compress(task.findings, enough))


def _folds(study: Study, development: pd.DataFrame) -> pd.Series:
    """A patient whom a starting model has seen is in no fold, since that would flatter the threshold."""
    ancestors = ancestors_from(study, starting_folders(study))
    for gap in gaps_in_the_check(study, ancestors).values():
        logger.warning(gap)
    seen = seen_by(study, ancestors, development)
    new, least = development[~seen], study.settings.data.min_patients
    said = f"The starting model has seen {development[seen]['group'].nunique():,} of the development patients"

    def require_enough(val: pd.DataFrame) -> None:
        if seen.any() and (val.empty or Targets.of(val).patients(val["group"]).min(axis=1).max() < least):
            from_elsewhere = any(ancestor.key_id != StudyKey(study.key).id for ancestor in ancestors)
            raise CxrError(
                f"{said}, and validation needs {least} others in each class. Add new patients with `cxr data add`, "
                "or start from other weights, with train.recipes and finetune.backbone."
                + " If the two studies only use the same numbers for other people: "
                "cxr run -S data.starting_model_shares_patient_ids=false" * from_elsewhere
            )

    require_enough(new)
    folds = validation_folds(new, study.settings.split)
    require_enough(new[folds > 0])
    if seen.any():
        logger.warning(f"{said}, so they are left out of validation.")
    return pd.Series(folds, new.index).reindex(development.index, fill_value=0)


def _learnable(development: pd.DataFrame, findings: list[Finding]) -> list[Finding]:
    """Each network needs both classes to train on, and the threshold needs both in validation."""
    fold, targets = development["fold"].to_numpy(), Targets.of(development)
    parts = [fold > 0, *(fold != number for number in range(1, fold.max() + 1))]
    return list(compress(findings, np.all([targets[part].has_both_classes for part in parts], axis=0)))


def _with_only(images: pd.DataFrame, findings: list[Finding]) -> pd.DataFrame:
    return images.drop(columns=list(set(finding_columns(images)) - {finding.column for finding in findings}))
