"""From the manifest to the cohort: images joined into groups, less those that would leak between splits."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cxr.cohort.ledger import SPLITS, Ledger
from cxr.cohort.patients import connected_sets, patient_groups
from cxr.labels.task import UNLABELLED, Targets, finding_columns

SMALLEST_GIVEN_VALIDATION = 20  # groups in each class; a threshold cannot be set on fewer
CONFLICTING = "conflicting labels"
BOTH_SIDES = "on both sides of a split"
JOINS_SPLITS = "joins splits"
OVERLAPS = "external overlap"


@dataclass(frozen=True)
class Selection:
    """`images` has every image that was given, with `group`, `copies`, `allowed`, and a new `status` if left out."""

    images: pd.DataFrame
    pooled_validation: int

    @property
    def cohort(self) -> pd.DataFrame:
        return self.images[self.images["status"] == "usable"]


def select(images: pd.DataFrame, near_pairs: Iterable[tuple[str, str]], ledger: Ledger) -> Selection:
    """`images` are the readable radiographs, labelled or not: one without a label can still link two patients."""
    images = images.reset_index(drop=True)
    near = [[f"picture:{first}", f"picture:{second}"] for first, second in near_pairs]
    images["group"] = patient_groups(images, near)
    images["copies"] = connected_sets([[f"picture:{picture}"] for picture in images["picture"]], near)
    images["ledgered"] = ledger.splits_of(images)
    new_picture, new_patient = (
        np.array([not splits for splits in ledger.splits_of(images[names])], bool)
        for names in (["picture", "sha256"], ["patient"])
    )
    # Once recorded, such an image would give its split to others: a new picture's copies, or a new patient's images.
    has_copies = images["copies"].duplicated(keep=False)
    images["new_tie"] = (new_picture & has_copies) | (new_patient & (images["patient"] != ""))

    labelled = images[images["status"] == "usable"]
    disputed = conflicting(labelled) & (labelled["given_split"] != "test")
    _leave_out(images, labelled.index[disputed], CONFLICTING, "a duplicate has the other label")

    pooled = _pool_small_validation(images)
    given = set(images.loc[(images["status"] == "usable") & (images["external"] == ""), "given_split"])
    # Folders that the user made are kept as they are, so nothing from `train` is drawn into them.
    from_train = " ".join(split for split in SPLITS if split == "train" or split not in given)
    images["allowed"] = np.where(images["given_split"] == "train", from_train, " ".join(SPLITS))

    members = defaultdict(list)
    for image in images[["group", "status", "external", "given_split", "ledgered", "new_tie", "allowed"]].itertuples():
        members[image.group].append(image)
    left_out: dict[tuple[str, str], list[int]] = defaultdict(list)
    allowed = {}
    for group, rows in members.items():
        allowed[group], verdicts = _settle(rows)
        for index, verdict in verdicts.items():
            left_out[verdict].append(index)
    for (status, reason), indices in left_out.items():
        _leave_out(images, indices, status, reason)
    images["allowed"] = images["group"].map(allowed)
    return Selection(images.drop(columns=["ledgered", "new_tie"]), pooled)


def conflicting(images: pd.DataFrame) -> pd.Series:
    """Which images have a copy that is of the other class for some finding."""
    labels = images[finding_columns(images)]
    return (labels.where(labels != UNLABELLED).groupby(images["copies"]).transform("nunique") > 1).any(axis=1)


def _leave_out(images: pd.DataFrame, index: Iterable[int], status: str, reason: str) -> None:
    images.loc[list(index), ["status", "reason"]] = status, f"{status}: {reason}"


def _pool_small_validation(images: pd.DataFrame) -> int:
    given = (images["given_split"] == "val") & (images["status"] == "usable") & (images["external"] == "")
    sizes = Targets.of(images[given]).patients(images.loc[given, "group"]).min(axis=1)
    if np.median(sizes) >= SMALLEST_GIVEN_VALIDATION:
        return 0
    images.loc[given, "given_split"] = "train"
    return int(given.sum())


def _settle(rows: list[Any]) -> tuple[str, dict[int, tuple[str, str]]]:
    """The splits that one group may go to, and the images that it must lose, each with a status and reason."""
    ledgered = [split for split in SPLITS if any(split in row.ledgered for row in rows)]
    internal = [row for row in rows if row.status == "usable" and not row.external]
    lost = {
        row.Index: (OVERLAPS, "its patient or picture is also in the study's own data")
        for row in rows
        if row.status == "usable" and row.external and (internal or ledgered)
    }
    if len(ledgered) > 1:
        # What was trained on cannot be unseen, so the most exposed split keeps its images.
        for row in internal:
            if row.ledgered and ledgered[0] not in row.ledgered and not row.new_tie:
                lost[row.Index] = JOINS_SPLITS, f"held out, but now tied to a patient in {ledgered[0]}"
            elif row.ledgered != {ledgered[0]} or row.new_tie:
                lost[row.Index] = JOINS_SPLITS, f"it ties patients in {' and '.join(ledgered)} together"
        internal = [row for row in internal if row.Index not in lost]

    given = [split for split in SPLITS if any(row.given_split == split for row in internal)]
    settled = ledgered[0] if ledgered else given[-1] if given and given[-1] != "train" else None
    if settled is None:
        return min((row.allowed for row in internal), key=len, default=""), lost
    for row in internal:
        if row.given_split == "test" and settled != "test":
            lost[row.Index] = (BOTH_SIDES, f"in the test folder, but its patient or picture is already in {settled}")
        elif row.given_split and settled in given and SPLITS.index(row.given_split) < SPLITS.index(settled):
            lost[row.Index] = BOTH_SIDES, f"its patient or picture is also in the {settled} folder"
    return settled, lost
