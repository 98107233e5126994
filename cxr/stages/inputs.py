"""The images in use, as evaluation and reviews read them."""

import pandas as pd

from cxr.data.manifest import read_manifest
from cxr.files import read_csv, value_digest
from cxr.study import Study


def images_in_use(study: Study) -> pd.DataFrame:
    """The cohort with `split`, which is `external.NAME` for an external set."""
    cohort = read_manifest(study.outputs / "cohort.csv")
    splits = cohort["path"].map(read_csv(study.outputs / "splits.csv").set_index("path")["split"])
    cohort["split"] = ("external." + cohort["external"]).where(cohort["external"] != "", splits)
    return cohort.dropna(subset="split").reset_index(drop=True)


def set_digest(images: pd.DataFrame) -> str:
    """Names a set of images, so that a review can count the models that were scored on just that set."""
    return value_digest(sorted(images["sha256"]))[:12]
