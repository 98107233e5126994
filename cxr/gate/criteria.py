"""One row of the gate, and how an interval and a limit give its verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from cxr.evaluation.cases import Cases, count_patients
from cxr.evaluation.intervals import Estimate, Result
from cxr.gate.looks import tail_at

Verdict = Literal["pass", "fail", "inconclusive"]
MOST_GROWTH = 1024


class Criterion(Result):
    key: str
    title: str
    rule: str
    limit: float | None = None
    estimate: Estimate = Estimate()
    interval: str = ""
    verdict: Verdict
    more_patients: int | None = None
    note: str = ""
    finding: str = ""
    required: bool = True  # if not, only its fail stands in the way of a pass

    @property
    def is_under_its_limit(self) -> bool:
        return self.estimate.value is not None and self.limit is not None and self.estimate.value < self.limit

    @property
    def result(self) -> str:
        return "not shown" if self.verdict == "inconclusive" and not self.required else self.verdict


@dataclass(frozen=True)
class Question:
    """A criterion before its evidence. Its lower bound at this look must be above the limit."""

    key: str
    title: str
    rule: str
    limit: float
    look: int

    def answer(self, estimate_at: Callable[[float, float], Estimate], cases: Cases, note: str) -> Criterion:
        """`estimate_at(tail, growth)` is the estimate that `growth` times as many such patients would give."""

        def verdict_at(growth: float) -> Verdict:
            """More patients make another look."""
            return verdict_of(estimate_at(tail_at(self.look + 1), growth), self.limit)

        tail = tail_at(self.look)
        estimate, more = estimate_at(tail, 1), None
        if (verdict := verdict_of(estimate, self.limit)) == "inconclusive":
            if (at_most := verdict_at(MOST_GROWTH)) == "inconclusive":
                note += " The estimate is so near the limit that no practical number of patients would settle it."
            else:
                more = more_patients(count_patients(cases.patient), lambda growth: verdict_at(growth) == at_most)
            if at_most == "fail":
                note += " The estimate is under the limit: if it holds, more patients would settle this as a fail."
        answered = {"verdict": verdict, "estimate": estimate, "interval": bounds_text(tail), "more_patients": more}
        return self.unanswered(note).model_copy(update=answered)

    def unanswered(self, reason: str) -> Criterion:
        asked = {name: value for name, value in vars(self).items() if name != "look"}
        return Criterion(**asked, verdict="inconclusive", note=reason)


def verdict_of(estimate: Estimate, limit: float) -> Verdict:
    if estimate.low is None or estimate.high is None:
        return "inconclusive"
    return "fail" if estimate.high < limit else "pass" if estimate.low > limit else "inconclusive"


def more_patients(patients: int, settled: Callable[[float], bool]) -> int:
    """How many more like these until `settled(growth)` holds, rounded up to two figures."""
    too_few, enough = patients, patients * MOST_GROWTH
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if settled(middle / patients) else (middle, enough)
    more = enough - patients
    step: int = 10 ** max(len(str(more)) - 2, 0)
    return math.ceil(more / step) * step


def obstacle(cases: Cases, positives: bool = True, negatives: bool = True) -> str | None:
    """Why these cases cannot answer a question that needs these classes, if they cannot."""
    if not len(cases):
        return "There are no images to judge this on."
    if cases.unscored:
        return f"No valid score was given for {cases.unscored} of {len(cases)} examinations."
    if positives and not cases.positive.any():
        return "There are no positive images to judge this on."
    if negatives and cases.positive.all():
        return "There are no negative images to judge this on."
    return None


def bounds_text(tail: float) -> str:
    return f"each bound {100 * (1 - tail):.{max(3, math.ceil(-math.log10(tail)) + 1)}g}% sure"


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
