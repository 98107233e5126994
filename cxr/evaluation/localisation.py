"""Whether a map points at a finding: its peak must lie inside a box that a reader drew."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.evaluation.intervals import Estimate, Result, proportion
from cxr.labels.boxes import Box

Point = tuple[float, float]  # across and down, as shares of the sides
GRID = 56


class HitRates(Result):
    """Of images. `average_position` is the rate of a guess that ignores the image."""

    images: int
    patients: int
    model: Estimate
    average_position: Estimate


def peak_of(heat: NDArray[np.floating]) -> Point | None:
    """A map without any evidence points nowhere."""
    down, across = np.unravel_index(heat.argmax(), heat.shape)
    return (float(across + 0.5) / heat.shape[1], float(down + 0.5) / heat.shape[0]) if heat.max() > 0 else None


def is_hit(point: Point | None, boxes: Sequence[Box]) -> bool:
    return point is not None and any(b.left <= point[0] <= b.right and b.top <= point[1] <= b.bottom for b in boxes)


def average_positions(boxed: pd.DataFrame, groups: pd.Series) -> list[Point | None]:
    """For each of these patients, the peak of the average of the other patients' `boxes`.

    The mean of the boxes' centres would be too easy to beat: for a finding of both lungs it lies between them.
    """
    from scipy.ndimage import gaussian_filter  # slow to import

    by_patient = {group: sum(map(_covered, own)) for group, own in boxed.groupby("group")["boxes"]}
    everyone = sum(by_patient.values())
    return [peak_of(gaussian_filter(np.asarray(everyone - by_patient[group], float), 1)) for group in groups]


def hit_rates(cases: pd.DataFrame) -> HitRates:
    """`cases` has `group`, `boxes`, the map's `peak`, and the `average_position`."""
    patient = pd.factorize(cases["group"])[0]
    model, average = (
        proportion(np.array(list(map(is_hit, cases[column], cases["boxes"])), bool), patient)
        for column in ("peak", "average_position")
    )
    if cases["average_position"].isna().any():  # no other patient has a box
        average = Estimate()
    return HitRates(images=len(cases), patients=cases["group"].nunique(), model=model, average_position=average)


def _covered(boxes: Sequence[Box]) -> NDArray[np.int64]:
    covered = np.zeros((GRID, GRID), np.int64)
    for box in boxes:
        left, top, right, bottom = (max(int(edge * GRID), 0) for edge in (box.left, box.top, box.right, box.bottom))
        covered[top : bottom + 1, left : right + 1] = 1
    return covered
