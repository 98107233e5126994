"""What the macros of `review_tables.html` call."""

from typing import Any, NamedTuple

import pandas as pd

from cxr.evaluation.outcomes import Outcomes
from cxr.gate.criteria import Criterion
from cxr.reports import figures


class Bar(NamedTuple):
    """Places along a criterion's drawing, in percent of its width."""

    limit: float
    low: float
    value: float
    high: float


def bar_of(criterion: Criterion) -> Bar | None:
    """The limit is always in the middle, so that a reader looks only at which side the interval is on."""
    limit, (value, low, high) = criterion.limit, criterion.estimate.model_dump().values()
    if limit is None or low is None or high is None:
        return None
    reach = 1.15 * max(abs(low - limit), abs(high - limit), 1e-9)
    return Bar(*(round(50 + 50 * (own - limit) / reach, 1) for own in (limit, low, value, high)))


def refused(cases: pd.DataFrame) -> tuple[int, int]:
    """Among the positive images, and among the negative."""
    labels = cases.loc[cases["refusal"] != "", "label"]
    return int((labels == 1).sum()), int((labels == 0).sum())


HELPERS: dict[str, Any] = {"figures": figures, "refused": refused, "bar_of": bar_of, "outcomes_of": Outcomes.of}
