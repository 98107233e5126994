"""Give new patients a split, record it in the ledger, and list the images in use."""

import sys

import pandas as pd

from cxr.data.ledger import SPLITS, draw_settings
from cxr.data.manifest import read_manifest
from cxr.data.splitting import assign, surplus
from cxr.errors import CxrError
from cxr.files import write_csv
from cxr.reports.advice import advice_on_test_size
from cxr.stages.ledger import open_ledger, save_ledger
from cxr.study import Study


def run(study: Study) -> None:
    settings = study.settings.split
    ledger = open_ledger(study)
    images = read_manifest(study.outputs / "cohort.csv").query("external == ''")
    images = images.assign(split=assign(images, ledger, settings))

    counts = pd.crosstab(images["split"], images["label"]).reindex(index=SPLITS, columns=[0, 1], fill_value=0)
    for split, (negative, positive) in counts.iterrows():
        if not (negative and positive):
            raise CxrError(
                f"The {split} split would have {positive} positive and {negative} negative images, and needs both. "
                f"Add images with `cxr data add`, or, unless a folder gives that split, raise split.{split}."
            )
    if not ledger.rounds:
        patients = images.rename(columns={"group": "person"})
        print(
            advice_on_test_size(patients, patients[patients["split"] == "test"], study.settings),
            file=sys.stderr,
        )
    elif ledger.rounds[-1]["settings"] != draw_settings(settings):
        print(
            "The split's seed or shares changed. That affects new patients only: nobody moves.",
            file=sys.stderr,
        )
    ledger.record(images, images["split"], settings)
    save_ledger(study, ledger)

    unused = surplus(images, settings.seed) if settings.balance == "undersample" else pd.Series(False, images.index)
    columns = ["path", "label", "patient", "group", "split"]
    write_csv(study.outputs / "unused.csv", images.loc[unused, columns])
    images = images[~unused]
    write_csv(study.outputs / "splits.csv", images[columns])
    # Training reads only this, so nothing about the test split can reach it or make it stale.
    development = images[images["split"] != "test"].sort_values(["sha256", "path"])
    write_csv(study.outputs / "development.csv", development[[*columns, "exam", "sha256", "picture", "synthetic"]])
    sizes = images["split"].value_counts()
    print(", ".join(f"{sizes[split]:,} {split}" for split in SPLITS) + " images", file=sys.stderr)
