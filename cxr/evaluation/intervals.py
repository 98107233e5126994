"""Intervals for proportions, means and ratios, with the patient as the unit of sampling."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator
from scipy import special

from cxr.evaluation.cases import Cases, Codes, Flags, Floats, count_patients, patient_totals, typical_images

TWO_SIDED = 0.025
ONE_SIDED = 0.05

# A few errors cannot show that a patient's images err independently, so this many are presumed not to.
PRESUMED_CLUSTERED_ERRORS = 3.0


class Result(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Estimate(Result):
    """A figure and its interval. None stands for whatever cannot be had."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @field_validator("value", "low", "high")
    @classmethod
    def _finite(cls, number: float | None) -> float | None:
        return number if number is not None and math.isfinite(number) else None


@dataclass(frozen=True)
class Proportion:
    """A share of images, and the number of independent images that would tell as much."""

    value: float
    size: float

    @classmethod
    def of(cls, hits: Flags, patient: Codes) -> Self:
        value = float(hits.mean())
        clustered = float(np.sum(patient_totals(hits.astype(np.float64) - value, patient) ** 2))
        independent = len(hits) * value * (1 - value)
        design_effect = (clustered + PRESUMED_CLUSTERED_ERRORS * typical_images(patient) ** 2) / (
            independent + PRESUMED_CLUSTERED_ERRORS * typical_images(patient)
        )
        return cls(value, len(hits) / max(design_effect, 1))

    @classmethod
    def of_patients(cls, hits: Flags, exams: Cases) -> Self:
        """The mean of the patients' own shares, which varies at most as much as one vote a patient would."""
        return cls(float(np.average(hits, weights=exams.weight)), count_patients(exams.patient))

    def bounds(self, tail: float = TWO_SIDED, growth: float = 1) -> tuple[float, float]:
        """Clopper-Pearson bounds, each wrong with chance `tail`, on `growth` times as many patients."""
        hits, misses = self.value * self.size * growth, (1 - self.value) * self.size * growth
        low = float(special.betaincinv(hits, misses + 1, tail)) if hits > 0 else 0.0
        high = float(special.betaincinv(hits + 1, misses, 1 - tail)) if misses > 0 else 1.0
        return low, high

    def estimate(self, tail: float = TWO_SIDED, growth: float = 1) -> Estimate:
        low, high = self.bounds(tail, growth)
        return Estimate(value=self.value, low=low, high=high)


def proportion(hits: Flags, patient: Codes) -> Estimate:
    return Proportion.of(hits, patient).estimate() if len(hits) else Estimate()


def unseen_share(patients: float, tail: float) -> float:
    """The largest share of a population that this many patients all miss with chance `tail`."""
    return float(1 - tail ** (1 / patients))


def critical_value(patients: float, tail: float = TWO_SIDED) -> float:
    """Student's multiplier."""
    return float(special.stdtrit(max(patients - 1, 1), 1 - tail))


def mean_penalty(penalties: Floats, patient: Codes, unseen: float, ceiling: float = math.inf) -> Estimate:
    """The mean of penalties that a few bad images dominate, with a gamma interval.

    The upper bound adds one patient whose every image costs `unseen`, as a Poisson bound adds one event.
    """
    value, patients = float(penalties.mean()), count_patients(patient)
    if patients < 2:
        return Estimate(value=value)
    deviations = patient_totals(penalties - value, patient) / len(penalties)
    variance = float(deviations @ deviations) * patients / (patients - 1)
    extra = unseen * typical_images(patient) / len(penalties)
    low = _gamma_quantile(value, variance + (value * extra / unseen) ** 2, TWO_SIDED)
    high = _gamma_quantile(value + extra, variance + extra**2, 1 - TWO_SIDED)
    return Estimate(value=value, low=min(low, value), high=min(high, ceiling))


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    if mean == 0 or variance == 0:
        return 0.0
    return float(special.gammaincinv(mean**2 / variance, level)) * variance / mean


def predictive_value(right: Proportion, wrong: Proportion, prior: float) -> Estimate:
    """Bayes' rule for a call made at rate `right` in a class of share `prior`, and `wrong` in the other."""
    called = prior * right.value + (1 - prior) * wrong.value
    if called == 0:
        return Estimate()
    odds = prior / (1 - prior)
    lowest_odds_for = _lowest_ratio(right, wrong) * odds
    lowest_odds_against = _lowest_ratio(wrong, right) / odds
    return Estimate(
        value=prior * right.value / called,
        low=lowest_odds_for / (1 + lowest_odds_for),
        high=1 / (1 + lowest_odds_against),
    )


def _lowest_ratio(top: Proportion, bottom: Proportion) -> float:
    """The R at which `top - R * bottom` has a square-and-add lower bound of 0. Finite with no errors."""
    if top.value == 0:
        return 0.0
    low, high = top.bounds()[0], bottom.bounds()[1]
    constant, quadratic = low * (2 * top.value - low), high * (2 * bottom.value - high)
    product = top.value * bottom.value
    return constant / (product + math.sqrt(max(product**2 - constant * quadratic, 0))) if constant else 0.0
