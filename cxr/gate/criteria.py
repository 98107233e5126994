"""One row of the gate, and the ways in which an interval and a limit give its verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from cxr.evaluation.cases import Cases
from cxr.evaluation.intervals import Estimate, Result
from cxr.gate.sample_size import MOST_GROWTH, more_patients

Verdict = Literal["pass", "fail", "inconclusive"]
PAIRED = "paired 95%"


class Criterion(Result):
    key: str
    title: str
    rule: str
    limit: float | None
    estimate: Estimate
    interval: str
    verdict: Verdict
    more_patients: int | None = None
    note: str = ""
    finding: str = ""
    checked: bool = True  # False for a row that cannot block for want of patients, and so shows nothing

    @property
    def result(self) -> str:
        return self.verdict if self.checked else "not checked"


@dataclass(frozen=True)
class Question:
    """A criterion before its evidence. Every limit is a lower one, and no interval means no pass."""

    key: str
    title: str
    rule: str
    limit: float | None
    interval: str
    must_clear: Literal["low", "value", "high"]

    def verdict(self, estimate: Estimate) -> Verdict:
        if self.limit is None or estimate.value is None or estimate.low is None or estimate.high is None:
            return "inconclusive"
        if estimate.high < self.limit:
            return "fail"
        if self.must_clear == "low":
            met = estimate.low > self.limit
        else:
            # Counts can land exactly on a margin, and float rounding must not decide that.
            met = self.must_clear == "high" or round(estimate.value - self.limit, 12) >= 0
        return "pass" if met else "inconclusive"

    def answer(self, estimate_at: Callable[[float], Estimate], patients: int, note: str) -> Criterion:
        """`estimate_at(growth)` is the estimate that `growth` times as many such patients would give."""
        estimate = estimate_at(1)
        verdict = self.verdict(estimate)
        if verdict != "inconclusive":
            return self.row(verdict, note, estimate)
        more = more_patients(patients, lambda growth: self.verdict(estimate_at(growth)) != "inconclusive")
        if more is None:
            note += " The estimate is so near the limit that no practical number of patients would settle it."
        elif self.verdict(estimate_at(MOST_GROWTH)) == "fail":
            note += " The estimate is under the limit: if it holds, more patients would settle this as a fail."
        return self.row(verdict, note, estimate, more)

    def unchecked(self, reason: str) -> Criterion:
        return self.row("pass", reason, Estimate()).model_copy(update={"checked": False})

    def unanswered(self, reason: str) -> Criterion:
        return self.row("inconclusive", reason, Estimate())

    def row(self, verdict: Verdict, note: str, estimate: Estimate, more: int | None = None) -> Criterion:
        asked = {name: value for name, value in vars(self).items() if name != "must_clear"}
        return Criterion(**asked, estimate=estimate, verdict=verdict, more_patients=more, note=note)


def obstacle(cases: Cases, positives: bool = True, negatives: bool = True) -> str | None:
    """Why these cases cannot answer a question that needs these classes, if they cannot."""
    if not len(cases.positive):
        return "There are no images to judge this on."
    if cases.unscored:
        return f"No valid score was given for {cases.unscored} of {len(cases.positive)} images."
    if positives and not cases.positive.any():
        return "There are no positive images to judge this on."
    if negatives and cases.positive.all():
        return "There are no negative images to judge this on."
    return None


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
