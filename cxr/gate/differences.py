"""Differences between two models on the same cases: the candidate's figure less the reference's."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # which loads `optimize` only when it is used
from scipy import special

from cxr.evaluation.auc import auc_influence, smaller_class
from cxr.evaluation.cases import Cases, Flags, Floats, count_patients, patient_totals
from cxr.evaluation.intervals import Estimate, critical_value, unseen_share

# Different networks can agree on a few saturated scores, but not on this many distinct ones.
SCORES_THAT_IDENTIFY_A_NETWORK = 10


@dataclass(frozen=True)
class AucDifference:
    candidate: float
    reference: float
    variance: float
    third_moment: float
    patients: float
    same_network: bool

    def estimate(self, tail: float, growth: float = 1) -> Estimate:
        """On `growth` times as many patients."""
        if self.same_network:
            return Estimate(value=0, low=0, high=0)
        value, patients = self.candidate - self.reference, self.patients * growth
        # DeLong's variance is 0 when neither model errs, yet one may fail on patients not yet seen.
        reach = max(critical_value(patients, tail) * math.sqrt(self.variance / growth), unseen_share(patients, tail))
        # When a few patients make the difference, its error is skewed: Cornish and Fisher's first term.
        factor = (2 * float(special.ndtri(tail)) ** 2 + 1) / 6
        skew = factor * self.third_moment / self.variance / growth if self.variance else 0
        return Estimate(
            value=value, low=max(value - reach + min(skew, 0), -1), high=min(value + reach + max(skew, 0), 1)
        )

    def plain_estimate(self, tail: float, growth: float = 1) -> Estimate:
        """DeLong's alone, to show a loss. The allowances above guard a pass, and on 25 patients would hide 0.13."""
        reach = critical_value(self.patients * growth, tail) * math.sqrt(self.variance / growth)
        value = self.candidate - self.reference
        return (
            Estimate(value=value, low=value - reach, high=value + reach) if self.patients > 1 else Estimate(value=value)
        )


def auc_difference(cases: Cases, reference_score: Floats) -> AucDifference:
    candidate, candidate_influence = auc_influence(cases, cases.score)
    reference, reference_influence = auc_influence(cases, reference_score)
    influence = candidate_influence - reference_influence
    return AucDifference(
        candidate=candidate,
        reference=reference,
        variance=float(np.sum(influence**2)),
        third_moment=float(np.sum(influence**3)),
        patients=smaller_class(cases),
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
    """`gained` and `lost` are the shares of the patients on whom only one of the models is right."""

    candidate: float
    reference: float
    gained: float
    lost: float
    patients: int

    def estimate(self, tail: float, growth: float = 1) -> Estimate:
        """Tango's score interval, which does not collapse when the models agree."""
        reach = -float(special.ndtri(tail)) / math.sqrt(self.patients * growth)
        low, high = _lowest_gain(self.gained, self.lost, reach), -_lowest_gain(self.lost, self.gained, reach)
        return Estimate(value=self.gained - self.lost, low=low, high=high)


def rate_difference(cases: Cases, reference_correct: Flags) -> RateDifference:
    """`cases` are of one class, by patient."""
    ours, theirs = (patient_totals(hits * cases.weight, cases.patient) for hits in (cases.correct, reference_correct))
    patients = count_patients(cases.patient)
    totals = (ours, theirs, (ours - theirs).clip(0), (theirs - ours).clip(0))
    candidate, reference, gained, lost = (float(own.sum()) / patients for own in totals)
    return RateDifference(candidate, reference, gained, lost, patients)


def _lowest_gain(gained: float, lost: float, reach: float) -> float:
    def excess(gain: float) -> float:
        linear = (2 - gained + lost) * gain - gained - lost
        likeliest_lost = (math.sqrt(max(linear**2 + 8 * lost * gain * (1 - gain), 0)) - linear) / 4
        return gained - lost - gain - reach * math.sqrt(max(2 * likeliest_lost + gain * (1 - gain), 0))

    highest = gained - lost - 1e-12
    return float(scipy.optimize.brentq(excess, -1, highest)) if excess(-1) > 0 > excess(highest) else max(highest, -1)
