"""The candidate against its rivals on the same cases: the champion, the anchor and the shortcut probes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cxr.evaluation.cases import Cases, Floats, count_patients
from cxr.gate import paired_differences as paired
from cxr.gate.criteria import PAIRED, Criterion, Question, counted, obstacle
from cxr.settings import PromotionSettings


@dataclass(frozen=True)
class Pair:
    """Two models' cases frames, row for row, without any group that either was fitted or tuned on."""

    candidate: pd.DataFrame
    reference: pd.DataFrame

    def arrays(self) -> tuple[Cases, Cases]:
        ours, theirs = Cases.of(self.candidate), Cases.of(self.reference)
        if not np.array_equal(ours.positive, theirs.positive) or (ours.patient != theirs.patient).any():
            raise ValueError("the two frames of a pair must have the same labels and groups, row for row")
        return ours, theirs


def against_champion(champion: Pair | None, policy: PromotionSettings) -> list[Criterion]:
    if champion is None:
        return []
    ours, theirs = champion.arrays()
    return [
        _auc(ours, theirs, "champion", policy),
        _matched_specificity(ours, theirs, policy),
        _at_shipped_thresholds(ours, theirs, "sensitivity", policy),
        _at_shipped_thresholds(ours, theirs, "specificity", policy),
    ]


def against_anchor(anchor: Pair | None, policy: PromotionSettings) -> list[Criterion]:
    return [] if anchor is None else [_auc(*anchor.arrays(), "anchor", policy)]


def against_shortcuts(test: Cases, probes: dict[str, Floats]) -> Criterion:
    """Every probe must be beaten, and the row shows the one that does most to prevent that."""
    title = "Does it do better than shortcuts that ignore the disease?"
    rule = "Its AUC must be above that of every shortcut probe, by the whole interval of the difference."
    question = Question("beats_shortcuts", title, rule, 0.0, PAIRED, must_clear="low")
    if reason := obstacle(test) or (None if probes else "No shortcut probe was scored."):
        return question.unanswered(reason)
    rows = [_against_probe(question, test, name, scores, len(probes)) for name, scores in probes.items()]

    def gravity(row: Criterion) -> tuple[int, float, float]:
        unsettled = (row.more_patients or np.inf) if row.verdict == "inconclusive" else 0
        return ("pass", "inconclusive", "fail").index(row.verdict), unsettled, -(row.estimate.value or 0)

    return max(rows, key=gravity)


def _against_probe(question: Question, test: Cases, name: str, scores: Floats, probes: int) -> Criterion:
    scores = np.asarray(scores, dtype=np.float64)
    if scores.shape != test.score.shape:
        raise ValueError(f"probe {name!r} has {scores.shape} scores for {len(test.score)} test images")
    if not np.isfinite(scores).all():
        return question.unanswered(f"The probe '{name}' gave no valid score for some test images.")
    difference = paired.auc_difference(test, scores)
    note = (
        f"AUC {difference.candidate:.3f} against {difference.reference:.3f} for '{name}', "
        f"the hardest to beat of {counted(probes, 'probe')}."
    )
    return question.answer(difference.estimate, count_patients(test.patient), note)


def _auc(ours: Cases, theirs: Cases, rival: str, policy: PromotionSettings) -> Criterion:
    called = "the champion" if rival == "champion" else "the first champion (the anchor)"
    title = f"Does it tell positive from negative about as well as {called}?"
    rule = f"The whole interval must show that its AUC is less than {policy.auc_margin:g} below the {rival}'s."
    question = Question(f"auc_vs_{rival}", title, rule, -policy.auc_margin, PAIRED, must_clear="low")
    if reason := _pair_obstacle(ours, theirs, rival):
        return question.unanswered(reason)
    difference, patients = paired.auc_difference(ours, theirs.score), count_patients(ours.patient)
    note = (
        f"AUC {difference.candidate:.3f} against the {rival}'s {difference.reference:.3f}, "
        f"on {counted(patients, 'patient')} new to both."
    )
    if difference.same_network:
        note += " Their scores are the same but for calibration, so they are taken to be one network."
    return question.answer(difference.estimate, patients, note)


def _matched_specificity(ours: Cases, theirs: Cases, policy: PromotionSettings) -> Criterion:
    margin = policy.matched_specificity_margin
    gap = _points(margin)
    title = "At equal sensitivity, does it clear about as many negative cases as the champion?"
    rule = f"With both set to the same sensitivity, its measured specificity may be at most {gap} below the champion's."
    question = Question("specificity_at_matched_sensitivity", title, rule, -margin, PAIRED, must_clear="value")
    if reason := _pair_obstacle(ours, theirs, "champion"):
        return question.unanswered(reason)
    sensitivity = paired.sensitivity_to_match(theirs, policy.min_sensitivity)
    difference = paired.matched_specificity_difference(ours, theirs.score_for_calls, sensitivity)
    note = (
        f"Specificity {difference.candidate:.1%} against the champion's {difference.reference:.1%}, "
        f"both at a sensitivity of {sensitivity:.1%}."
    )
    return question.answer(difference.estimate, count_patients(ours.patient), note)


def _at_shipped_thresholds(ours: Cases, theirs: Cases, rate: str, policy: PromotionSettings) -> Criterion:
    margin, of_positives = policy.operating_point_margin, rate == "sensitivity"
    title = f"As shipped, is it free of a clear loss of {rate} against the champion?"
    rule = (
        f"With each model at its own threshold, it blocks when the whole interval shows a loss of more than "
        f"{_points(margin)}."
    )
    question = Question(f"{rate}_vs_champion", title, rule, -margin, PAIRED, must_clear="high")
    if reason := _pair_obstacle(ours, theirs, "champion", of_positives, not of_positives):
        return question.unanswered(reason)
    rows = ours.positive == of_positives
    difference = paired.rate_difference(ours.correct[rows], theirs.correct[rows], ours.patient[rows])
    note = f"{rate.capitalize()} {difference.candidate:.1%} against the champion's {difference.reference:.1%}."
    if difference.candidate - difference.reference < -margin and question.verdict(difference.estimate()) == "pass":
        note += " The measured loss is beyond the limit, but is too uncertain to block."
    return question.answer(difference.estimate, count_patients(ours.patient), note)


def _pair_obstacle(
    ours: Cases, theirs: Cases, rival: str, positives: bool = True, negatives: bool = True
) -> str | None:
    if not len(ours.positive):
        return f"No test patient is new to both this model and the {rival}, so they cannot be compared."
    if theirs.unscored:
        return f"The {rival} gave no valid score for {theirs.unscored} of {len(theirs.positive)} images."
    return obstacle(ours, positives, negatives)


def _points(margin: float) -> str:
    return f"{100 * margin:g} percentage points"
