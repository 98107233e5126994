"""How many test patients the gate needs."""

import math
from collections.abc import Callable

from cxr.evaluation.intervals import ONE_SIDED
from cxr.settings import PromotionSettings

MOST_GROWTH = 1024


def patients_needed(policy: PromotionSettings) -> tuple[int, int]:
    """The fewest positive and negative patients, one image each, that pass the floors with no error made."""
    return _to_show(policy.min_sensitivity), _to_show(policy.min_specificity)


def patients_needed_to_compare(policy: PromotionSettings) -> int:
    """The fewest patients in each class with which another network of equal AUC can be non-inferior."""
    return _to_show(1 - policy.auc_margin)


def more_patients(patients: int, settled: Callable[[float], bool]) -> int | None:
    """How many more like these until `settled(growth)` holds, rounded up to two figures; None if too many."""
    if not settled(MOST_GROWTH):
        return None
    too_few, enough = patients, patients * MOST_GROWTH
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if settled(middle / patients) else (middle, enough)
    more = enough - patients
    step: int = 10 ** max(len(str(more)) - 2, 0)
    return math.ceil(more / step) * step


def _to_show(share: float) -> int:
    return math.ceil(math.log(ONE_SIDED) / math.log(share))
