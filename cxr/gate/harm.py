"""Subgroups and external sets. A clear shortfall in one blocks at any size. Too few patients are never a pass."""

from collections import Counter

import pandas as pd

from cxr.evaluation.cases import Cases
from cxr.evaluation.intervals import Estimate
from cxr.evaluation.subgroups import KIND_OF_NEGATIVE, memberships
from cxr.gate.criteria import Criterion, counted, obstacle, percent, verdict_of
from cxr.gate.floors import Rate, rates_of
from cxr.gate.looks import tail_at
from cxr.settings import PromotionSettings


def subgroup_floors(
    frame: pd.DataFrame, images: Cases, policy: PromotionSettings, look: int, chance: float
) -> list[Criterion]:
    """A row for each subgroup's rate that blocks, or one row if none does."""
    overall = _unshown("subgroups", "Does it hold up in every known subgroup?", policy)
    if reason := obstacle(images, positives=False, negatives=False):
        return [overall.model_copy(update={"note": reason, "required": True})]
    rows = _subgroup_rows(overall, frame, images, policy, look, chance)
    if blocking := [row for row in rows if row.verdict == "fail"]:
        return blocking
    if not rows:
        return [overall.model_copy(update={"note": "Nothing is known of any subgroup."})]
    shown = sum(row.verdict == "pass" for row in rows)
    note = f"Of {counted(len(rows), 'rate')} in subgroups, none is clearly under its floor, and {shown} clearly above."
    if under := sum(row.is_under_its_limit for row in rows):
        note += f" Measured under it, on too few patients to be sure: {under}."
    return [overall.model_copy(update={"note": note, "verdict": "pass" if shown == len(rows) else "inconclusive"})]


def external_floors(
    frames: dict[str, pd.DataFrame], policy: PromotionSettings, look: int, chance: float
) -> list[Criterion]:
    """A row for each set, showing the rate that decides its verdict."""
    return [_external(name, frame, policy, look, chance / len(frames)) for name, frame in frames.items()]


def without_labels(name: str, policy: PromotionSettings) -> Criterion:
    return _unshown_set(name, policy).model_copy(update={"note": "That set has no label for this finding."})


def _unshown_set(name: str, policy: PromotionSettings) -> Criterion:
    return _unshown(f"external.{name}", f"Does it hold up on the external set {name}?", policy)


def _external(name: str, frame: pd.DataFrame, policy: PromotionSettings, look: int, chance: float) -> Criterion:
    """Half of the chance of a false block goes to the whole set, and half to its subgroups."""
    overall = _unshown_set(name, policy)
    exams = (images := Cases.of(frame)).by_patient()
    if reason := obstacle(exams, positives=False, negatives=False):
        return overall.model_copy(update={"note": reason, "required": True})
    rates = rates_of(exams, policy).values()
    rows = [_judged(overall, f"on the external set {name}", rate, look, chance / 2 / len(rates)) for rate in rates]
    order = ("fail", "inconclusive", "pass")
    worst = min(rows, key=lambda row: (order.index(row.verdict), (row.estimate.value or 0) - (row.limit or 0)))
    parts = _subgroup_rows(overall, frame, images, policy, look, chance / 2, f" of the external set {name}")
    if worst.verdict != "fail" and (blocking := [row for row in parts if row.verdict == "fail"]):
        return blocking[0]
    note = " ".join(f"{rate.name.capitalize()} is {rate.share.value:.1%}. {rate.counts}" for rate in rates)
    if worst.verdict == "pass" and len(rows) == 1:
        return worst.model_copy(update={"verdict": "inconclusive", "note": f"{note} It has only that class."})
    return worst.model_copy(update={"note": note})


def _subgroup_rows(
    overall: Criterion,
    frame: pd.DataFrame,
    images: Cases,
    policy: PromotionSettings,
    look: int,
    chance: float,
    where: str = "",
) -> list[Criterion]:
    """The attributes share the chance of a false block equally, so that many months cannot hide one scanner."""
    checks = [
        (attribute, name, rate)
        for attribute, name, rows in memberships(frame)
        if attribute != KIND_OF_NEGATIVE  # the floor is for a clinic's mix, and some diseases do look alike
        for rate in rates_of(images[rows].by_patient(), policy).values()
    ]
    counts = Counter(attribute for attribute, *_ in checks)
    return [
        _judged(overall, f"for {attribute} {name}{where}", rate, look, chance / len(counts) / counts[attribute])
        for attribute, name, rate in checks
    ]


def _unshown(key: str, title: str, policy: PromotionSettings) -> Criterion:
    rule = (
        f"It blocks when an upper bound is under {percent(policy.min_sensitivity)} for sensitivity or "
        f"{percent(policy.min_specificity)} for specificity, and passes when every lower bound is above."
    )
    return Criterion(key=key, title=title, rule=rule, verdict="inconclusive", required=False)


def _judged(row: Criterion, where: str, rate: Rate, look: int, chance: float) -> Criterion:
    """`chance` is that of a false block. Further looks make a pass harder, but not a block."""
    estimate = Estimate(
        value=rate.share.value, low=rate.share.bounds(tail_at(look))[0], high=rate.share.bounds(chance)[1]
    )
    judged = {
        "limit": rate.floor,
        "estimate": estimate,
        "verdict": verdict_of(estimate, rate.floor),
        "note": rate.counts,
    }
    texts = {"title": f"Does {rate.name} hold up {where}?", "interval": "the upper bound allows for other checks"}
    return row.model_copy(update=judged | texts)
