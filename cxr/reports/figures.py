"""Estimates as text, the same on the page, in the terminal and in Prefect."""

from cxr.evaluation.intervals import Estimate
from cxr.gate.criteria import Criterion
from cxr.gate.findings import FindingResult
from cxr.gate.verdict import Judgement

_DIFFERENCES = ("_vs_", "_matched_", "beats_")
_SHORT_NAMES = {
    "first_sensitivity": "sensitivity at first examinations",
    "refused": "refusals",
    "auc_within_site": "AUC within a site",
    "beats_shortcuts": "shortcuts",
}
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


def people(number: float) -> str:
    """A few in a thousand must not be rounded to none."""
    return f"{number:,.0f}" if number >= 10 or number == 0 else f"{number:.2g}"


def criterion_cells(criterion: Criterion) -> list[str]:
    """Limit, estimate and interval."""
    key = criterion.key
    return [figure(criterion.limit, key), figure(criterion.estimate.value, key), interval(criterion.estimate, key)]


def with_interval(estimate: Estimate, key: str) -> str:
    return figure(estimate.value, key) + (f" ({interval(estimate, key)})" if estimate.low is not None else "")


def result_text(finding: FindingResult) -> str:
    return {"not chosen": "not judged", "too rare to judge": "not judged: too rare"}.get(finding.result, finding.result)


def style_of(finding: FindingResult) -> str:
    return finding.result if finding.result in ("pass", "fail") else "inconclusive" if finding.gates else "quiet"


def obstacles(judgement: Judgement, finding: FindingResult) -> str:
    """What keeps a finding from passing, in a few words."""
    keys = (row.key for row in judgement.criteria if (row.finding, row.result) == (finding.name, finding.result))
    named = dict.fromkeys(_SHORT_NAMES.get(key, key.replace("_vs_", " against the ")) for key in keys)
    return finding.note or ", ".join(name.replace("auc", "AUC") for name in named if finding.result != "pass")


def finding_rows(judgement: Judgement) -> list[list[str]]:
    """With a row of headings."""
    rows = [["Finding", "Positive patients", "AUC", "Sensitivity", "Specificity", "Result", "Because of"]]
    for own in judgement.findings:
        rates = [with_interval(getattr(own, key), key) for key in ("auc", "sensitivity", "specificity")]
        patients = "–" if own.result == "not reported" else f"{own.positive_patients:,}"
        rows.append([own.name, patients, *rates, result_text(own), obstacles(judgement, own)])
    return rows


def verdict_sentence(judgement: Judgement, who: str = "The candidate") -> str:
    if len(judgement.findings) <= 1:
        return _about_criteria(judgement, who)
    openings = {"fail": "Fails on", "inconclusive": "Cannot be settled for", "pass": "Passes on", "": "Not judged:"}
    names: dict[str, list[str]] = {result: [] for result in openings}
    for own in judgement.findings:
        names[own.result if own.result in openings else "inconclusive" * own.gates].append(own.name)
    sentences = [f"{openings[result]} {', '.join(own)}." for result, own in names.items() if own]
    return " ".join(sentences + [_about_criteria(judgement, who)] * (judgement.verdict != "fail"))


def reasons(judgement: Judgement) -> list[Criterion]:
    """The criteria that keep it from a pass."""
    return [row for row in judgement.criteria if row.result == judgement.verdict != "pass"]


def plain_verdict(judgement: Judgement, version: int) -> str:
    return {
        "pass": f"Version {version} has shown that it meets the limits that the board set.",
        "fail": f"Version {version} clearly falls short of the limits that the board set.",
        "inconclusive": f"The test patients cannot show whether version {version} meets the limits that the board set.",
    }[judgement.verdict]


def _about_criteria(judgement: Judgement, who: str) -> str:
    if judgement.verdict == "pass":
        unshown = dict.fromkeys(_subject(row.key) for row in judgement.criteria if row.result == "not shown")
        if unshown:
            return f"{who} meets every required criterion. It is not shown to hold up {' or '.join(unshown)}."
        return f"{who} meets every criterion."
    count = sum(criterion.result == judgement.verdict for criterion in judgement.criteria)
    share = f"{count} of {len(judgement.criteria)} criteria"
    if judgement.verdict == "fail":
        return f"{who} clearly falls short on {share}."
    more = f" About {judgement.more_patients:,} more test patients would settle it." if judgement.more_patients else ""
    return f"The test cases cannot settle {share}.{more}"


def _subject(key: str) -> str:
    known = {
        "first_sensitivity": "at first examinations",
        "auc_within_site": "across sites and scanners",
        "subgroups": "in every subgroup",
        "beats_shortcuts": "against shortcuts",
    }
    return known.get(key, f"on the external set {key.partition('.')[2]}")


def synthetic_note(synthetic: bool) -> str:
    return " (synthetic phantoms)" if synthetic else ""


def markdown_summary(judgement: Judgement, version: int, synthetic: bool, cautions: list[str]) -> str:
    # The names of findings and external sets are the only user's text here, and hold nothing that Markdown acts on.
    head, *rows = finding_rows(judgement)
    if len(rows) <= 1:
        head = ["Criterion", "Limit", "Estimate", "Interval", "Result"]
        rows = [[criterion.key, *criterion_cells(criterion), criterion.result] for criterion in judgement.criteria]
    title = f"# Version {version}: {judgement.verdict}{synthetic_note(synthetic)}"
    notes = [f"\n**Caution:** {caution}" for caution in cautions]
    table = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
    return "\n".join([title, verdict_sentence(judgement), *notes, "", *table])
