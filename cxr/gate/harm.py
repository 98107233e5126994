"""Subgroups and external sets. A clear shortfall in one blocks at any size. Too few patients are never a pass."""

import pandas as pd

from cxr.evaluation.cases import Cases
from cxr.evaluation.intervals import ONE_SIDED, Estimate
from cxr.evaluation.subgroups import KIND_OF_NEGATIVE, memberships
from cxr.gate.criteria import Criterion, counted, obstacle, percent, verdict_of
from cxr.gate.floors import Rate, rates_of
from cxr.settings import PromotionSettings


def subgroup_floors(frame: pd.DataFrame, images: Cases, policy: PromotionSettings, tail: float) -> list[Criterion]:
    """A row for each subgroup's rate that blocks, or one row if none does."""
    overall = _unshown("subgroups", "Does it hold up in every subgroup?", policy)
    if reason := obstacle(images, positives=False, negatives=False):
        return [overall.model_copy(update={"note": reason, "required": True})]
    checks = [
        (f"{attribute} {name}", rate)
        for attribute, name, rows in memberships(frame)
        if attribute != KIND_OF_NEGATIVE  # the floor is for a clinic's mix, and some diseases do look alike
        for rate in rates_of(images[rows].by_patient(), policy).values()
    ]
    titles = (f"Does {rate.name} hold up for {group}?" for group, rate in checks)
    rows = [_judged(overall, title, rate, tail, len(checks)) for title, (_, rate) in zip(titles, checks, strict=True)]
    if blocking := [row for row in rows if row.verdict == "fail"]:
        return blocking
    if not rows:
        return [overall.model_copy(update={"note": "Nothing is known of any subgroup."})]
    shown, under = sum(row.verdict == "pass" for row in rows), sum(rate.share.value < rate.floor for _, rate in checks)
    note = f"Of {counted(len(rows), 'rate')} in subgroups, none is clearly under its floor, and {shown} clearly above."
    note += f" Measured under it, on too few patients to be sure: {under}." * bool(under)
    return [overall.model_copy(update={"note": note, "verdict": "pass" if shown == len(rows) else "inconclusive"})]


def external_floors(frames: dict[str, pd.DataFrame], policy: PromotionSettings, tail: float) -> list[Criterion]:
    """A row for each set, showing the rate that decides its verdict."""
    sets = {name: Cases.of(frame).by_patient() for name, frame in frames.items()}
    rates = {name: list(rates_of(exams, policy).values()) for name, exams in sets.items()}
    checks, criteria = sum(map(len, rates.values())), []
    for name, exams in sets.items():
        overall = _unshown(f"external.{name}", f"Does it hold up on the external set {name}?", policy)
        if reason := obstacle(exams, positives=False, negatives=False):
            criteria.append(overall.model_copy(update={"note": reason, "required": True}))
            continue
        rows = [
            (_judged(overall, f"Does {rate.name} hold up on the external set {name}?", rate, tail, checks), rate)
            for rate in rates[name]
        ]
        order = ("fail", "inconclusive", "pass")
        worst = min(rows, key=lambda own: (order.index(own[0].verdict), own[1].share.value - own[1].floor))[0]
        note = " ".join(f"{rate.name.capitalize()} is {rate.share.value:.1%}. {rate.counts}" for rate in rates[name])
        if worst.verdict == "pass" and len(rows) == 1:
            worst, note = worst.model_copy(update={"verdict": "inconclusive"}), f"{note} It has only that class."
        criteria.append(worst.model_copy(update={"note": note}))
    return criteria


def _unshown(key: str, title: str, policy: PromotionSettings) -> Criterion:
    rule = (
        f"It blocks when an upper bound is under {percent(policy.min_sensitivity)} for sensitivity or "
        f"{percent(policy.min_specificity)} for specificity, and passes when every lower bound is above."
    )
    return Criterion(key=key, title=title, rule=rule, verdict="inconclusive", required=False)


def _judged(row: Criterion, title: str, rate: Rate, tail: float, checks: int) -> Criterion:
    """The checks share a 5% chance of a false block. Further looks make a pass harder, but not a block."""
    low, high = rate.share.bounds(tail)[0], rate.share.bounds(ONE_SIDED / checks)[1]
    estimate = Estimate(value=rate.share.value, low=low, high=high)
    judged = {"title": title, "limit": rate.floor, "estimate": estimate, "verdict": verdict_of(estimate, rate.floor)}
    interval = f"the upper bound allows for {counted(checks, 'check')}"
    return row.model_copy(update={**judged, "interval": interval, "note": rate.counts})
