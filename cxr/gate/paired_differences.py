"""Differences between two models on the same cases: the candidate's figure less the reference's."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from cxr.evaluation.auc import auc_influence, smaller_class
from cxr.evaluation.cases import Cases, Codes, Flags, Floats, effective_patients, patient_totals, typical_images
from cxr.evaluation.intervals import ONE_SIDED, TWO_SIDED, Estimate, Proportion, critical_value, unseen_share
from cxr.evaluation.threshold import cut_at_sensitivity

Z = float(special.ndtri(1 - TWO_SIDED))
# Different networks can agree on a few saturated scores, but not on this many distinct ones.
SCORES_THAT_IDENTIFY_A_NETWORK = 10


@dataclass(frozen=True)
class AucDifference:
    candidate: float
    reference: float
    variance: float
    third_moment: float
    patients: int
    same_network: bool

    def estimate(self, growth: float = 1) -> Estimate:
        """The paired 95% interval, on `growth` times as many patients."""
        if self.same_network:
            return Estimate(value=0, low=0, high=0)
        value, patients = self.candidate - self.reference, self.patients * growth
        # DeLong's variance is 0 when neither model errs, yet one may fail on patients not yet seen.
        reach = max(critical_value(patients) * math.sqrt(self.variance / growth), unseen_share(patients, ONE_SIDED))
        # When a few patients make the difference, its error is skewed: Cornish and Fisher's first term.
        skew = (2 * Z**2 + 1) / 6 * self.third_moment / self.variance / growth if self.variance else 0
        return _within_one(value, value - reach + min(skew, 0), value + reach + max(skew, 0))


def auc_difference(cases: Cases, reference_score: Floats) -> AucDifference:
    candidate, candidate_influence = auc_influence(cases, cases.score)
    reference, reference_influence = auc_influence(cases, reference_score)
    influence = candidate_influence - reference_influence
    patients = min(cases.patients_by_class)
    # The few patients seen to differ mostly have few images, and understate the skew of those with many.
    unevenness = patients / smaller_class(cases)
    return AucDifference(
        candidate=candidate,
        reference=reference,
        variance=float(np.sum(influence**2)),
        third_moment=float(np.sum(influence**3)) * unevenness,
        patients=patients,
        same_network=candidate == reference and _same_network(cases.score, reference_score),
    )


def _same_network(first: Floats, second: Floats) -> bool:
    """Whether the scores are equal but for their calibration, as after a change of threshold alone."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return False
    first, second = ((scores - scores.mean()) / scores.std() for scores in (first, second))
    agree = bool(np.abs(first - second).max() < 1e-5)
    return agree and len(np.unique(first.round(3))) >= SCORES_THAT_IDENTIFY_A_NETWORK


@dataclass(frozen=True)
class RateDifference:
    candidate: float
    reference: float
    below: float
    above: float

    def estimate(self, growth: float = 1) -> Estimate:
        """The paired 95% interval, on about `growth` times as many patients."""
        value, shrink = self.candidate - self.reference, math.sqrt(growth)
        return _within_one(value, value - self.below / shrink, value + self.above / shrink)


def rate_difference(candidate: Flags, reference: Flags, patient: Codes) -> RateDifference:
    """An adjusted Wald interval: one added patient favours each model, so agreement cannot collapse it."""
    gained = candidate.astype(np.float64) - reference
    added = typical_images(patient)
    totals = np.append(patient_totals(gained, patient), [added, -added])
    sizes = np.append(np.bincount(patient), [added, added])
    centre = totals.sum() / sizes.sum()
    error = np.linalg.norm(totals - centre * sizes) / sizes.sum()
    reach = critical_value(effective_patients(patient) + 2) * error
    shift = centre - gained.mean()
    below, above = max(reach - shift, 0), max(reach + shift, 0)
    return RateDifference(float(candidate.mean()), float(reference.mean()), below, above)


def sensitivity_to_match(reference: Cases, floor: float) -> float:
    """The reference's own sensitivity, but at least the floor.

    It is capped at the most that these patients can show, since at 100% one image would decide all.
    """
    patients = effective_patients(reference.patient[reference.positive])
    own = float(reference.flagged[reference.positive].mean())
    return max(min(own, 1 - unseen_share(patients, TWO_SIDED)), floor)


def matched_specificity_difference(cases: Cases, reference_score: Floats, sensitivity: float) -> RateDifference:
    """Specificity with each model cut at this sensitivity. The interval adds the error of the two cuts."""
    ours, theirs = _Cut.at(cases, cases.score_for_calls, sensitivity), _Cut.at(cases, reference_score, sensitivity)
    at_cuts = rate_difference(ours.cleared, theirs.cleared, cases.patient[~cases.positive])
    agreement = 0.0
    if not ours.caught.all() and not theirs.caught.all():
        agreement = max(float(np.corrcoef(ours.caught, theirs.caught)[0, 1]), 0)

    def combined(negatives: float, first: float, second: float) -> float:
        return math.sqrt(negatives**2 + first**2 + second**2 - 2 * agreement * first * second)

    return RateDifference(
        at_cuts.candidate,
        at_cuts.reference,
        below=combined(at_cuts.below, ours.may_fall, theirs.may_rise),
        above=combined(at_cuts.above, ours.may_rise, theirs.may_fall),
    )


@dataclass(frozen=True)
class _Cut:
    """A model cut at a sensitivity, and how far its specificity moves across that sensitivity's interval."""

    caught: Flags
    cleared: Flags
    may_fall: float
    may_rise: float

    @staticmethod
    def at(cases: Cases, score: Floats, sensitivity: float) -> "_Cut":
        positives, negatives = np.sort(score[cases.positive]), score[~cases.positive]
        cut = cut_at_sensitivity(positives, sensitivity)
        caught, cleared = score[cases.positive] >= cut, negatives < cut
        size = Proportion.of(caught, cases.patient[cases.positive]).size
        best, worst = (
            np.mean(negatives < cut_at_sensitivity(positives, bound))
            for bound in Proportion(sensitivity, size).bounds()
        )
        return _Cut(caught, cleared, float(cleared.mean() - worst), float(best - cleared.mean()))


def _within_one(value: float, low: float, high: float) -> Estimate:
    return Estimate(value=value, low=max(low, -1), high=min(high, 1))
