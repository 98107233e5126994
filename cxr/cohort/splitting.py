"""Giving each new group a split, so that the whole study nears the target shares in each class."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.cohort.folds import rarest_class
from cxr.cohort.ledger import SPLITS, Ledger
from cxr.cohort.split_plan import Shares, planned_shares
from cxr.errors import CxrError
from cxr.files import short_digest
from cxr.labels.task import Targets
from cxr.settings import SplitSettings


def assign(cohort: pd.DataFrame, ledger: Ledger, settings: SplitSettings) -> pd.Series:
    """The split of each image. `allowed` lists, with spaces between, the splits that its group may go to."""
    allowed = {group: text.split() for group, text in zip(cohort["group"], cohort["allowed"], strict=True)}
    for group, splits in zip(cohort["group"], ledger.splits_of(cohort), strict=True):
        if len(splits) > 1 or not splits <= set(allowed[group]):
            raise CxrError("The audit was made with another ledger of splits. Redo it: dvc repro --force -s validate")
        allowed[group] = list(splits) or allowed[group]

    counts = pd.DataFrame(Targets.of(cohort).by_class).groupby(cohort["group"].to_numpy()).sum()
    sizes = dict(zip(counts.index, counts.to_numpy(), strict=True))
    chosen = {group: splits[0] for group, splits in allowed.items() if len(splits) == 1}
    shares = planned_shares(cohort, settings)
    wanted = np.hstack([_wanted(classes, shares) for classes in counts.sum().to_numpy().reshape(-1, 2)])
    for group, split in chosen.items():
        wanted[SPLITS.index(split)] -= sizes[group]

    # The groups of the rarest classes choose first. Groups of one image come last, to make the totals exact.
    totals, images = counts.sum().to_numpy().clip(1), cohort["group"].value_counts().to_dict()
    rarity = dict(zip(counts.index, totals[rarest_class(counts.to_numpy() > 0)], strict=True))
    free = sorted(
        allowed.keys() - chosen.keys(),
        key=lambda group: (rarity[group], images[group] == 1, short_digest(f"{settings.seed}:{group}")),
    )
    reachable = {split for group in free for split in allowed[group]}
    wanted = wanted.clip(0) * np.array([[split in reachable] for split in SPLITS])
    wanted[0] = (sum(sizes[group] for group in free) - wanted[1:].sum(axis=0)).clip(0)
    at_first = wanted.copy()
    for group in free:
        # The split that is furthest from full in this group's classes, the rare ones above all. The group's size plays
        # no part, or patients with many images would shun the small splits, unless it would fill one on its own.
        need = (wanted / np.maximum(at_first, 1e-6)) @ (sizes[group] / totals)
        need[1:][at_first[1:].sum(axis=1) < sizes[group].sum()] = -np.inf
        chosen[group] = max(allowed[group], key=lambda split: need[SPLITS.index(split)])
        wanted[SPLITS.index(chosen[group])] -= sizes[group]
    return cohort["group"].map(chosen)


def _wanted(class_sizes: NDArray[np.int64], shares: Shares) -> NDArray[np.int64]:
    """One finding's images by split and class. The held-out totals are rounded, and training gets the rest."""
    total = int(class_sizes.sum())
    held_out = []
    for share in (shares.val, shares.test):
        size = int(total * share + 0.5)
        positives = int(size * class_sizes[1] / max(total, 1) + 0.5)
        held_out.append(np.maximum([size - positives, positives], class_sizes >= len(SPLITS)))
    return np.array([class_sizes - np.sum(held_out, axis=0), *held_out])


def surplus(images: pd.DataFrame, seed: int) -> pd.Series:
    """Which images to leave unused for equal classes in each split. A given test folder is kept whole."""
    ranked = images.assign(rank=[short_digest(f"{seed}:{picture}") for picture in images["picture"]])
    ranked = ranked.sort_values(["rank", "sha256", "path"])
    smaller_class = pd.crosstab(ranked["split"], ranked["label"]).min(axis=1)
    beyond = ranked.groupby(["split", "label"]).cumcount() >= ranked["split"].map(smaller_class)
    return (beyond & (ranked["given_split"] != "test")).reindex(images.index)
