"""The chance that a good model clears both floors, on a test split of a given size."""

import math

import numpy as np
import scipy  # which loads `stats` only when it is used
from scipy import special

from cxr.evaluation.cases import Floats
from cxr.evaluation.threshold import Aim
from cxr.gate.looks import FIRST_LOOK
from cxr.settings import PromotionSettings

Patients = tuple[float, float]  # positive, negative


def chance_of_passing(auc: float, test: Patients, policy: PromotionSettings) -> float:
    """At the first look and the best threshold, for scores that are normal in each class."""
    gap = math.sqrt(2) * special.ndtri(auc)
    cuts, chance = np.linspace(-2, gap + 2, 200), np.ones(200)
    rates = special.ndtr(gap - cuts), special.ndtr(cuts)
    for rate, floor, patients in zip(rates, _floors(policy), map(round, test), strict=True):
        too_few = int(scipy.stats.binom.isf(FIRST_LOOK, patients, floor))  # the most hits whose bound misses the floor
        chance *= special.bdtrc(too_few, patients, rate) if too_few < patients else 0
    return float(chance.max())


def can_be_judged(test: Patients, policy: PromotionSettings) -> bool:
    """Whether a model that makes no error at all would clear both floors. That of 90% takes 34 patients."""
    return all(floor**patients < FIRST_LOOK for floor, patients in zip(_floors(policy), test, strict=True))


def aim_of_threshold(validation: Patients, test: Patients, policy: PromotionSettings) -> Aim:
    """The chance allows for the luck of both splits."""

    def log_chance(*rates: Floats) -> Floats:
        total = np.zeros(len(rates[0]))
        for rate, floor, seen, unseen in zip(rates, _floors(policy), validation, test, strict=True):
            # On the arcsine scale a share's standard error depends only on the number of patients.
            lead = 2 * math.sqrt(unseen) * (np.arcsin(np.sqrt(rate.clip(0, 1))) - math.asin(math.sqrt(floor)))
            total += special.log_ndtr((lead + special.ndtri(FIRST_LOOK)) / math.sqrt(1 + unseen / seen))
        return total

    return Aim(policy.min_sensitivity, log_chance)


def _floors(policy: PromotionSettings) -> tuple[float, float]:
    return policy.min_sensitivity, policy.min_specificity
