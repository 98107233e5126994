"""Estimates as text, the same on the page, in the terminal and in Prefect."""

from cxr.evaluation.intervals import Estimate
from cxr.gate.criteria import Criterion
from cxr.gate.verdict import Judgement

_DIFFERENCES = ("_vs_", "_matched_", "beats_")
_PLAIN_NUMBERS = ("auc", "average_precision", "f1", "loss", "brier", "calibration", "beats_shortcuts")


def figure(value: float | None, key: str) -> str:
    """`key` names a metric or a criterion, which decides between a percentage and a plain number."""
    if value is None:
        return "–"
    sign = "+" if any(mark in key for mark in _DIFFERENCES) and value else ""
    text = f"{value:{sign}.3f}" if key.startswith(_PLAIN_NUMBERS) else f"{100 * value:{sign}.1f}%"
    return text.replace("-", "−")


def interval(estimate: Estimate, key: str) -> str:
    return "–" if estimate.low is None else f"{figure(estimate.low, key)} to {figure(estimate.high, key)}"


def criterion_cells(criterion: Criterion) -> list[str]:
    """Limit, estimate and interval."""
    key = criterion.key
    return [figure(criterion.limit, key), figure(criterion.estimate.value, key), interval(criterion.estimate, key)]


def verdict_sentence(judgement: Judgement) -> str:
    if judgement.verdict == "pass":
        unshown = [_subject(criterion.key) for criterion in judgement.criteria if criterion.result == "not shown"]
        if unshown:
            return f"The candidate meets every required criterion. It is not shown to hold up {' or '.join(unshown)}."
        return "The candidate meets every criterion."
    count = sum(criterion.result == judgement.verdict for criterion in judgement.criteria)
    share = f"{count} of {len(judgement.criteria)} criteria"
    if judgement.verdict == "fail":
        return f"The candidate clearly falls short on {share}."
    more = f" About {judgement.more_patients:,} more test patients would settle it." if judgement.more_patients else ""
    return f"The test cases cannot settle {share}.{more}"


def _subject(key: str) -> str:
    known = {
        "first_sensitivity": "at first examinations",
        "auc_within_site": "across sites and scanners",
        "subgroups": "in every subgroup",
    }
    return known.get(key, f"on the external set {key.partition('.')[2]}")


def synthetic_note(synthetic: bool) -> str:
    return " (synthetic phantoms)" if synthetic else ""


def markdown_summary(judgement: Judgement, version: int, synthetic: bool, cautions: list[str]) -> str:
    # An external set's name is the only user's text here, and it is limited to letters, digits and dashes.
    rows = [
        f"| {criterion.key} | {' | '.join(criterion_cells(criterion))} | {criterion.result} |"
        for criterion in judgement.criteria
    ]
    title = f"# Version {version}: {judgement.verdict}{synthetic_note(synthetic)}"
    notes = [f"\n**Caution:** {caution}" for caution in cautions]
    head = ["| Criterion | Limit | Estimate | Interval | Result |", "|---|---|---|---|---|"]
    return "\n".join([title, verdict_sentence(judgement), *notes, "", *head, *rows])
