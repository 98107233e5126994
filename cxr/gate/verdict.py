"""The promotion gate: from the evidence and the policy to a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from cxr.evaluation.cases import Cases, Floats
from cxr.evaluation.intervals import Result
from cxr.gate.comparisons import Pair, against_anchor, against_champion, against_shortcuts
from cxr.gate.criteria import Criterion, Verdict
from cxr.gate.floors import external_floors, floors, subgroup_floors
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


def judge(findings: Mapping[str, Evidence], policy: PromotionSettings) -> Judgement:
    """Each finding, by name, must meet every criterion."""
    criteria = [
        criterion.model_copy(update={"finding": finding})
        for finding, evidence in findings.items()
        for criterion in _criteria(evidence, policy)
    ]
    if any(criterion.verdict == "fail" for criterion in criteria):
        return Judgement(verdict="fail", criteria=criteria)
    needs = [criterion.more_patients for criterion in criteria if criterion.verdict != "pass"]
    if not needs:
        return Judgement(verdict="pass", criteria=criteria)
    more = None if None in needs else max(need for need in needs if need is not None)
    return Judgement(verdict="inconclusive", criteria=criteria, more_patients=more)


def _criteria(evidence: Evidence, policy: PromotionSettings) -> list[Criterion]:
    test = Cases.of(evidence.test)
    return [
        *floors(test, policy),
        *against_champion(evidence.champion, policy),
        *against_anchor(evidence.anchor, policy),
        against_shortcuts(test, evidence.probes),
        *subgroup_floors(evidence.test, test, policy),
        *external_floors(evidence.external, policy),
    ]
