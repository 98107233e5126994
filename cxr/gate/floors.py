"""The floors on sensitivity and specificity: on the test split, in its subgroups and in external sets."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

from cxr.evaluation.cases import Cases, Flags, count_patients
from cxr.evaluation.intervals import ONE_SIDED, Estimate, Proportion
from cxr.evaluation.subgroups import memberships
from cxr.gate.criteria import Criterion, Question, counted, obstacle, percent
from cxr.settings import PromotionSettings

ADJUSTED = "one-sided 95%, Bonferroni-adjusted"


@dataclass(frozen=True)
class _Rate:
    """Sensitivity or specificity in some of the cases."""

    name: str
    floor: float
    share: Proportion
    patients: int
    counts: str


def floors(test: Cases, policy: PromotionSettings) -> list[Criterion]:
    rates = {rate.name: rate for rate in _rates(test, policy)}
    criteria = []
    for name, floor, title in (
        ("sensitivity", policy.min_sensitivity, "Does it find enough of the positive cases?"),
        ("specificity", policy.min_specificity, "Does it clear enough of the negative cases?"),
    ):
        rule = f"The lower bound of {name} must be above {percent(floor)}."
        question = Question(name, title, rule, floor, "one-sided 95%", must_clear="low")
        if reason := obstacle(test, positives=name == "sensitivity", negatives=name == "specificity"):
            criteria.append(question.unanswered(reason))
        else:
            estimate_at = partial(rates[name].share.estimate, ONE_SIDED)
            criteria.append(question.answer(estimate_at, count_patients(test.patient), rates[name].counts))
    return criteria


def subgroup_floors(frame: pd.DataFrame, test: Cases, policy: PromotionSettings) -> list[Criterion]:
    """A row for each subgroup's rate that blocks, or one row if none does."""
    overall = _blocker("subgroups", "Is every subgroup free of a clear shortfall?", None, policy)
    if reason := obstacle(test, positives=False, negatives=False):
        return [overall.unanswered(reason)]
    groups = {f"{attribute} {name}": _rates(test, policy, rows) for attribute, name, rows in memberships(frame)}
    checks = [(group, rate) for group, rates in groups.items() for rate in _large(rates, policy)]
    blocking = []
    for group, rate in checks:
        estimate = rate.share.estimate(ONE_SIDED / len(checks))
        question = _blocker("subgroups", f"Does {rate.name} hold up for {group}?", rate, policy)
        if question.verdict(estimate) == "fail":
            note = f"{rate.counts} The bound is adjusted for {counted(len(checks), 'check')}."
            blocking.append(question.row("fail", note, estimate))
    if not groups:
        note = "No subgroup was checked: sex, age, site, view, scanner and date are all unknown."
    else:
        checked = len({group for group, _ in checks})
        note = f"Checked {checked} of {counted(len(groups), 'subgroup')}, in {counted(len(checks), 'check')}."
        if len(checks) < 2 * len(groups):
            note += f" A class with fewer than {policy.subgroup_min_patients} patients is not checked."
    return blocking or [overall.row("pass", note, Estimate()) if checks else overall.unchecked(note)]


def external_floors(frames: dict[str, pd.DataFrame], policy: PromotionSettings) -> list[Criterion]:
    """A row for each set, showing whichever of its rates is nearest to blocking."""
    sets = {name: Cases.of(frame) for name, frame in frames.items()}
    rates = {name: [] if cases.unscored else _rates(cases, policy) for name, cases in sets.items()}
    checks = sum(len(_large(found, policy)) for found in rates.values())
    tail = ONE_SIDED / max(checks, 1)
    criteria = []
    for name, cases in sets.items():
        key, large = f"external.{name}", _large(rates[name], policy)
        overall = _blocker(key, f"Does it hold up on the external set {name}?", None, policy)
        note = " ".join(_external_note(rate, rate in large) for rate in rates[name])
        if reason := obstacle(cases, positives=False, negatives=False):
            criteria.append(overall.unanswered(reason))
        elif not large:
            criteria.append(overall.unchecked(f"Too small to block, so it shows nothing. {note}"))
        else:
            worst = min(large, key=lambda rate: rate.share.bounds(tail)[1] - rate.floor)
            question = _blocker(key, f"Does {worst.name} hold up on the external set {name}?", worst, policy)
            estimate = worst.share.estimate(tail)
            criteria.append(question.row(question.verdict(estimate), note, estimate))
    return criteria


def _external_note(rate: _Rate, checked: bool) -> str:
    remark = ", under its floor" if rate.share.value < rate.floor else ""
    remark += "" if checked else " (too few patients to check)"
    return f"{rate.name.capitalize()} is {rate.share.value:.1%}{remark}. {rate.counts}"


def _blocker(key: str, title: str, rate: _Rate | None, policy: PromotionSettings) -> Question:
    rule = (
        f"It blocks when, with {policy.subgroup_min_patients} or more patients in the class, even the upper "
        f"bound is under {percent(policy.min_sensitivity)} for sensitivity or "
        f"{percent(policy.min_specificity)} for specificity."
    )
    return Question(key, title, rule, rate.floor if rate else None, ADJUSTED, must_clear="high")


def _large(rates: list[_Rate], policy: PromotionSettings) -> list[_Rate]:
    return [rate for rate in rates if rate.patients >= policy.subgroup_min_patients]


def _rates(cases: Cases, policy: PromotionSettings, rows: Flags | bool = True) -> list[_Rate]:
    """A class with no images has no rate."""
    rates = []
    for name, floor, members, verb, kind in (
        ("sensitivity", policy.min_sensitivity, cases.positive & rows, "found", "positive image"),
        ("specificity", policy.min_specificity, ~cases.positive & rows, "cleared", "negative image"),
    ):
        if members.any():
            hits, patient = cases.correct[members], cases.patient[members]
            patients = count_patients(patient)
            images = f"{hits.sum():,} of {counted(len(hits), kind)}"
            counts = f"It {verb} {images}, from {counted(patients, 'patient')}."
            rates.append(_Rate(name, floor, Proportion.of(hits, patient), patients, counts))
    return rates
