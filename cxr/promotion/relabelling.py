"""Which held-out labels changed since earlier reviews.

Cases that a model gets wrong are the ones that get re-read, so corrections tend to flatter the next model.
"""

import pandas as pd

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.patients import patient_groups
from cxr.labels.task import UNLABELLED


def label_marks(key: StudyKey, test: pd.DataFrame) -> list[str]:
    return sorted({_mark(key, sha256, label) for sha256, label in zip(test["sha256"], test["label"], strict=True)})


def _mark(key: StudyKey, sha256: str, label: int) -> str:
    return key.fingerprint(f"label:{sha256}:{label}")


def with_old_labels(
    key: StudyKey, in_use: pd.DataFrame, manifest: pd.DataFrame, reviews: list[list[str]]
) -> tuple[pd.DataFrame, int]:
    """Adds `old_label`, from the first of these reviews to know an image, and the images that they judged and that
    are no longer in use, with the split `former`.

    Also returns how many old test images are gone from the study, and so cannot be scored.
    """
    known = [set(marks) for marks in reviews]
    former = manifest.query("picture != '' and status != 'withdrawn'").drop_duplicates("sha256")
    former = former[~former["sha256"].isin(in_use["sha256"])]
    images = pd.concat([in_use, former.assign(split="former")], ignore_index=True)
    images["group"] = patient_groups(images, [list("file:" + own) for _, own in in_use.groupby("group")["sha256"]])
    marks = [
        {label: _mark(key, sha256, label) for label in (now, 0, 1)}
        for sha256, now in images[["sha256", "label"]].to_numpy()
    ]
    images["old_label"] = [
        next((label for review in known for label, mark in possible.items() if mark in review), UNLABELLED)
        for possible in marks
    ]
    gone = set[str]().union(*known) - {mark for possible in marks for mark in possible.values()}
    return images[(images["split"] != "former") | (images["old_label"] != UNLABELLED)].reset_index(drop=True), len(gone)


def were_judged(key: StudyKey, images: pd.DataFrame, reviews: list[list[str]]) -> pd.Series:
    known = set[str]().union(*reviews)
    judged = [any(_mark(key, sha256, label) in known for label in (0, 1)) for sha256 in images["sha256"]]
    return pd.Series(judged, images.index, bool)
