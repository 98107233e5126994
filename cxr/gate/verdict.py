"""The promotion gate: from the evidence and the policy to a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from cxr.evaluation.cases import Cases, Floats
from cxr.evaluation.intervals import Result
from cxr.gate.comparisons import Pair, against_anchor, against_champion
from cxr.gate.confounding import against_shortcuts, within_acquisition
from cxr.gate.criteria import Criterion, Verdict
from cxr.gate.floors import floors, refusals
from cxr.gate.harm import external_floors, subgroup_floors
from cxr.settings import PromotionSettings


@dataclass(frozen=True)
class Evidence:
    """`champion` is None before the first promotion, and `anchor` also while it is the champion itself."""

    test: pd.DataFrame
    champion: Pair | None
    anchor: Pair | None
    probes: dict[str, Floats]
    external: dict[str, pd.DataFrame] = field(default_factory=dict)


class Judgement(Result):
    """`more_patients` would settle every open criterion of an inconclusive verdict, if that can be told."""

    verdict: Verdict
    criteria: list[Criterion]
    more_patients: int | None = None
    look: int | None = None


def judge(
    findings: Mapping[str, Evidence], policy: PromotionSettings, look: int = 1, first_labels: Judgement | None = None
) -> Judgement:
    """Each finding, by name, must meet every criterion. `first_labels` is the judgement before any correction."""
    criteria = [
        criterion.model_copy(update={"finding": finding})
        for finding, evidence in findings.items()
        for criterion in _criteria(evidence, policy, look)
    ]
    criteria += [_without_corrections(first_labels)] if first_labels else []
    if any(criterion.verdict == "fail" for criterion in criteria):
        return Judgement(verdict="fail", criteria=criteria, look=look)
    needs = [criterion.more_patients for criterion in criteria if criterion.result == "inconclusive"]
    more = None if None in needs else max(filter(None, needs), default=None)
    return Judgement(verdict="inconclusive" if needs else "pass", criteria=criteria, more_patients=more, look=look)


def _criteria(evidence: Evidence, policy: PromotionSettings, look: int) -> list[Criterion]:
    frame, images = evidence.test, Cases.of(evidence.test)
    return [
        *floors(images, policy, look),
        refusals(images.by_patient(), policy),
        *against_champion(evidence.champion, policy, look),
        *against_anchor(evidence.anchor, policy, look),
        within_acquisition(frame, images, policy, look),
        against_shortcuts(frame, images, evidence.probes, look),
        *subgroup_floors(frame, images, policy, look),
        *external_floors(evidence.external, policy, look),
    ]


def _without_corrections(first: Judgement) -> Criterion:
    """It never fails a model, since the first labels may well be the wrong ones."""
    return Criterion(
        key="first_labels",
        title="Would it pass without the changes to test labels?",
        rule="The cases that a model gets wrong are the ones that get read again, so it must also pass without that.",
        verdict="pass" if first.verdict == "pass" else "inconclusive",
        note=f"Under the labels as they were first scored, the verdict is {first.verdict}.",
    )
