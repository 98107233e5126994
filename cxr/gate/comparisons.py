"""The candidate against the champion and the anchor, on the same patients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cxr.evaluation.cases import Cases, count_patients
from cxr.gate.criteria import Criterion, Question, counted, obstacle
from cxr.gate.differences import auc_difference, rate_difference
from cxr.settings import PromotionSettings


@dataclass(frozen=True)
class Pair:
    """Two models' cases frames, row for row, without any group that either was fitted or tuned on."""

    candidate: pd.DataFrame
    reference: pd.DataFrame

    def by_patient(self) -> tuple[Cases, Cases]:
        ours, theirs = Cases.of(self.candidate), Cases.of(self.reference)
        if not np.array_equal(ours.positive, theirs.positive) or (ours.patient != theirs.patient).any():
            raise ValueError("the two frames of a pair must have the same labels and groups, row for row")
        return ours.by_patient(), theirs.by_patient()


def against_champion(
    champion: Pair | None, policy: PromotionSettings, look: int, plain: bool = False
) -> list[Criterion]:
    if champion is None:
        return []
    ours, theirs = champion.by_patient()
    rates = (_at_shipped_thresholds(ours, theirs, rate, policy, look) for rate in ("sensitivity", "specificity"))
    return [*rates, _auc(ours, theirs, "champion", policy, look, plain)]


def clear_losses(champion: Pair | None, policy: PromotionSettings) -> list[Criterion]:
    """For a finding that cannot pass. Further looks do not make harm harder to show."""
    return [row for row in against_champion(champion, policy, look=1, plain=True) if row.verdict == "fail"]


def against_anchor(anchor: Pair | None, policy: PromotionSettings, look: int) -> list[Criterion]:
    return [] if anchor is None else [_auc(*anchor.by_patient(), "anchor", policy, look)]


def _auc(
    ours: Cases, theirs: Cases, rival: str, policy: PromotionSettings, look: int, plain: bool = False
) -> Criterion:
    called = "the champion" if rival == "champion" else "the first champion (the anchor)"
    title = f"Does it tell positive from negative about as well as {called}?"
    rule = f"The lower bound must show that its AUC is less than {policy.auc_margin:g} below the {rival}'s."
    question = Question(f"auc_vs_{rival}", title, rule, -policy.auc_margin, look)
    if reason := _pair_obstacle(ours, theirs, rival):
        return question.unanswered(reason)
    difference = auc_difference(ours, theirs.score)
    note = (
        f"AUC {difference.candidate:.3f} against the {rival}'s {difference.reference:.3f}, "
        f"on {counted(count_patients(ours.patient), 'patient')} new to both."
    )
    if difference.same_network:
        note += " Their scores are the same but for calibration, so they are taken to be one network."
    return question.answer(difference.plain_estimate if plain else difference.estimate, ours, note)


def _at_shipped_thresholds(ours: Cases, theirs: Cases, rate: str, policy: PromotionSettings, look: int) -> Criterion:
    margin, of_positives = policy.operating_point_margin, rate == "sensitivity"
    verb, kind = ("find", "positive") if of_positives else ("clear", "negative")
    title = f"Does it {verb} about as many {kind} patients as the champion?"
    rule = f"With each model at its own threshold, the lower bound must show a loss of under {100 * margin:g} points."
    question = Question(f"{rate}_vs_champion", title, rule, -margin, look)
    if reason := _pair_obstacle(ours, theirs, "champion", of_positives, not of_positives):
        return question.unanswered(reason)
    rows = ours.positive == of_positives
    difference = rate_difference(ours[rows], theirs.correct[rows])
    note = f"{rate.capitalize()} {difference.candidate:.1%} against the champion's {difference.reference:.1%}."
    return question.answer(difference.estimate, ours, note)


def _pair_obstacle(
    ours: Cases, theirs: Cases, rival: str, positives: bool = True, negatives: bool = True
) -> str | None:
    if not len(ours):
        return f"No test patient is new to both this model and the {rival}, so they cannot be compared."
    if theirs.unscored:
        return f"The {rival} gave no valid score for {theirs.unscored} of {len(theirs)} examinations."
    return obstacle(ours, positives, negatives)
