"""Which held-out labels changed since a model was first scored against them.

Cases that a model gets wrong are the ones that get re-read, so corrections tend to flatter the next model.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cxr.cohort.fingerprints import LabelMarks, StudyKey
from cxr.cohort.patients import patient_groups
from cxr.labels.finding_rules import Finding
from cxr.labels.task import UNLABELLED, Task

OLD = "old_"  # before the name of a label's column


def with_old_labels(
    key: StudyKey, task: Task, in_use: pd.DataFrame, manifest: pd.DataFrame, scorings: Sequence[LabelMarks]
) -> pd.DataFrame:
    """Adds each finding's old label, from the first of these scorings to know it.

    Also adds the images that they scored and that are no longer in use, with the split `former`.
    """
    former = manifest.query("picture != '' and status != 'withdrawn'").drop_duplicates("sha256")
    former = former[~former["sha256"].isin(in_use["sha256"])]
    images = pd.concat([in_use, former.assign(split="former")], ignore_index=True)
    images["group"] = patient_groups(images, [list("file:" + own) for _, own in in_use.groupby("group")["sha256"]])
    marks, was_scored = key.possible_marks(images), np.zeros(len(images), bool)
    for finding in task.findings:
        now, old = images[finding.column].to_numpy(), np.full(len(images), UNLABELLED)
        for known in _of(finding, task, scorings):
            negative, positive = (marks[label].isin(known).to_numpy() for label in (0, 1))
            # Copies of a file may have been scored under both labels.
            scored = np.where(positive & ~(negative & (now == 0)), 1, np.where(negative, 0, UNLABELLED))
            old = np.where(old == UNLABELLED, scored, old)
        images[OLD + finding.column] = old
        was_scored |= old != UNLABELLED
    return images[(images["split"] != "former") | was_scored].reset_index(drop=True)


def under_old_labels(images: pd.DataFrame, task: Task) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The images as they were first scored, and a row for each label that differs."""
    restored, altered = images.copy(), []
    for finding in task.findings:
        now, old = images[finding.column], images[OLD + finding.column]
        restored[finding.column] = old.where((old != UNLABELLED) | (images["split"] == "former"), now)
        differs = (old != UNLABELLED) & ((old != now) | (images["split"] == "former"))
        altered.append(
            images[["path", "split", "reason"]].assign(finding=finding.name, old_label=old, label=now)[differs]
        )
    return restored, pd.concat(altered, ignore_index=True)


def count_gone(
    key: StudyKey, task: Task, images: pd.DataFrame, scorings: Sequence[LabelMarks], weighed: Sequence[LabelMarks] = ()
) -> int:
    """The images that were scored and are not among these, less those in `weighed`. The most for any one finding."""
    present = set(key.possible_marks(images).to_numpy().ravel())
    return max(
        len(set[str]().union(*_of(finding, task, scorings)).difference(present, *_of(finding, task, weighed)))
        for finding in task.findings
    )


def were_judged(key: StudyKey, images: pd.DataFrame, reviews: Sequence[LabelMarks]) -> pd.Series:
    known = {mark for review in reviews for marks in review.values() for mark in marks}
    return key.possible_marks(images).isin(known).any(axis=1)


def _of(finding: Finding, task: Task, scorings: Sequence[LabelMarks]) -> list[list[str]]:
    positions = (task.matching(list(scoring)).get(finding) for scoring in scorings)
    return [[*scoring.values()][at] for scoring, at in zip(scorings, positions, strict=True) if at is not None]
