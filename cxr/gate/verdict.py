"""The promotion gate: from the evidence and the policy to a verdict."""

from collections.abc import Mapping
from typing import Any

from cxr.evaluation.cases import Cases
from cxr.evaluation.intervals import ONE_SIDED, Result
from cxr.gate.comparisons import against_anchor, against_champion, clear_losses
from cxr.gate.confounding import against_shortcuts, within_acquisition
from cxr.gate.criteria import Criterion, Verdict
from cxr.gate.findings import Evidence, FindingResult, Unreported, figures_of, gating
from cxr.gate.floors import floors, refusals
from cxr.gate.harm import external_floors, subgroup_floors, without_labels
from cxr.settings import PromotionSettings

# Not specificity: a threshold that rests on a dozen patients moves that far by chance alone.
HARM_TO_THE_ILL = ("sensitivity_vs_champion", "auc_vs_champion")


class Judgement(Result):
    """`more_patients` would settle every open criterion of an inconclusive verdict, if that can be told."""

    verdict: Verdict
    criteria: list[Criterion]
    more_patients: int | None = None
    look: int | None = None
    findings: tuple[FindingResult, ...] = ()


def judge(
    findings: Mapping[str, Evidence | Unreported],
    policy: PromotionSettings,
    look: int = 1,
    first_labels: Judgement | None = None,
) -> Judgement:
    """Each finding that gates must meet every criterion. `first_labels` is the judgement before any correction.

    No average is judged. As all must pass, more findings make a false pass no likelier, and need no correction.
    """
    gates, criteria, results = gating(findings, policy), list[Criterion](), []
    for name, evidence in findings.items():
        rows, result = _finding(evidence, name in gates, policy.of(name), look, ONE_SIDED / len(gates))
        criteria += [row.model_copy(update={"finding": name}) for row in rows]
        results.append(FindingResult(name=name, gates=name in gates, **result))
    criteria += [_without_corrections(first_labels)] if first_labels else []
    verdict, needs = _verdict(criteria), [row.more_patients for row in criteria if row.result == "inconclusive"]
    more = None if verdict == "fail" or None in needs else max(filter(None, needs), default=None)
    return Judgement(verdict=verdict, criteria=criteria, more_patients=more, look=look, findings=tuple(results))


def _verdict(criteria: list[Criterion]) -> Verdict:
    results = {row.result for row in criteria}
    return "fail" if "fail" in results else "inconclusive" if "inconclusive" in results else "pass"


def _finding(
    evidence: Evidence | Unreported, gates: bool, policy: PromotionSettings, look: int, chance: float
) -> tuple[list[Criterion], dict[str, Any]]:
    """Its rows of the gate, and its result."""
    if isinstance(evidence, Unreported):
        rule = "A finding that gates promotion must be measured."
        row = Criterion(
            key="reported", title="Does it report it?", rule=rule, verdict="inconclusive", note=evidence.reason
        )
        losses = ["It is no longer measured."] * (evidence.champion_reports_it and not gates)
        return [row] * gates, {"result": "not reported", "note": evidence.reason, "losses": losses}
    figures = figures_of(evidence.test)
    if gates:
        rows = _criteria(evidence, policy, look, chance)
        return rows, {"result": _verdict(rows), **figures}
    lost = clear_losses(evidence.champion, policy)
    # The board has not chosen to leave a rare finding out, so a clear harm there still blocks.
    rows = [] if policy.findings else [row for row in lost if row.key in HARM_TO_THE_ILL]
    result = "fail" if rows else "not chosen" if policy.findings else "too rare to judge"
    return rows, {"result": result, "losses": [row.note for row in lost if row not in rows], **figures}


def _criteria(evidence: Evidence, policy: PromotionSettings, look: int, chance: float) -> list[Criterion]:
    """`chance` is this finding's share of the chance of a false block in a subgroup or an external set."""
    frame, images = evidence.test, Cases.of(evidence.test)
    return [
        *floors(images, policy, look),
        refusals(images.by_patient(), policy),
        *against_champion(evidence.champion, policy, look),
        *against_anchor(evidence.anchor, policy, look),
        within_acquisition(frame, images, policy, look),
        against_shortcuts(frame, images, evidence.probes, look),
        *subgroup_floors(frame, images, policy, look, chance),
        *external_floors(evidence.external, policy, look, chance),
        *(without_labels(name, policy) for name in evidence.unlabelled_sets),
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
