"""Which held-out labels changed since a model was first scored against them.

Cases that a model gets wrong are the ones that get re-read, so corrections tend to flatter the next model.
"""

import pandas as pd

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.patients import patient_groups
from cxr.labels.task import UNLABELLED


def with_old_labels(
    key: StudyKey, in_use: pd.DataFrame, manifest: pd.DataFrame, scorings: list[list[str]]
) -> tuple[pd.DataFrame, set[str]]:
    """Adds `old_label`, from the first of these scorings to know an image, and the images that they scored and that
    are no longer in use, with the split `former`.

    Also returns the marks of those that are gone from the study, and so cannot be scored.
    """
    known = [set(marks) for marks in scorings]
    former = manifest.query("picture != '' and status != 'withdrawn'").drop_duplicates("sha256")
    former = former[~former["sha256"].isin(in_use["sha256"])]
    images = pd.concat([in_use, former.assign(split="former")], ignore_index=True)
    images["group"] = patient_groups(images, [list("file:" + own) for _, own in in_use.groupby("group")["sha256"]])
    marks = [
        {label: key.label_mark(sha256, label) for label in (now, 0, 1)}
        for sha256, now in images[["sha256", "label"]].to_numpy()
    ]
    images["old_label"] = [
        next((label for scoring in known for label, mark in possible.items() if mark in scoring), UNLABELLED)
        for possible in marks
    ]
    gone = set[str]().union(*known) - {mark for possible in marks for mark in possible.values()}
    return images[(images["split"] != "former") | (images["old_label"] != UNLABELLED)].reset_index(drop=True), gone


def were_judged(key: StudyKey, images: pd.DataFrame, reviews: list[list[str]]) -> pd.Series:
    known = set[str]().union(*reviews)
    judged = [any(key.label_mark(sha256, label) in known for label in (0, 1)) for sha256 in images["sha256"]]
    return pd.Series(judged, images.index, bool)
