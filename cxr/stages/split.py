"""Give new patients a split, record it in the ledger, and list the images in use."""

import pandas as pd

from cxr.cohort.ledger import SPLITS, draw_settings
from cxr.cohort.split_plan import validation_folds
from cxr.cohort.splitting import assign, surplus
from cxr.errors import CxrError
from cxr.journal.splits import open_ledger, save_ledger
from cxr.labels.task import Targets
from cxr.process.progress import logger
from cxr.reports.advice import advice_on_test_size
from cxr.study import Study, artifacts


def run(study: Study) -> None:
    settings = study.settings.split
    ledger = open_ledger(study)
    images = artifacts.COHORT.read(study).query("external == ''")
    images = images.assign(split=assign(images, ledger, settings))

    for split in SPLITS:
        negative, positive = Targets.of(images[images["split"] == split]).by_class.sum(0).reshape(-1, 2).min(0)
        if not (negative and positive):
            raise CxrError(
                f"The {split} split would have {positive} positive and {negative} negative images, and needs both. "
                f"Add images with `cxr data add`, or, unless a folder gives that split, raise split.{split}."
            )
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
    development = development.assign(fold=validation_folds(development, settings)).sort_values("fold", kind="stable")
    more = ["fold", "exam", "date", "view", "sha256", "picture", "synthetic"]
    artifacts.DEVELOPMENT.write(study, development[[*columns, *more]])
    sizes, folds = images["split"].value_counts(), development["fold"].max()
    pooled = f". Train and val are pooled, and cross-fitted in {folds} folds" if folds > 1 else ""
    logger.info(", ".join(f"{sizes[split]:,} {split}" for split in SPLITS) + f" images{pooled}")
