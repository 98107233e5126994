import numpy as np
import pytest
from scipy import stats

from cxr.evaluation.intervals import (
    ONE_SIDED,
    Estimate,
    Proportion,
    mean_penalty,
    predictive_value,
    proportion,
)
from cxr.gate.differences import RateDifference


def hits(right, total):
    return np.arange(total) < right


def test_an_estimate_holds_none_for_nan_and_survives_json():
    estimate = Estimate(value=0.5, low=float("nan"), high=float("inf"))
    assert estimate == Estimate(value=0.5, low=None, high=None)
    assert Estimate.model_validate_json(estimate.model_dump_json()) == estimate


def test_sixteen_of_sixteen():
    estimate = proportion(hits(16, 16), np.arange(16))
    assert (estimate.value, round(estimate.low, 3), estimate.high) == (1, 0.794, 1)


@pytest.mark.parametrize(("right", "total"), [(0, 1), (0, 20), (1, 20), (10, 20), (371, 390)])
def test_single_images_get_scipys_exact_interval(right, total):
    estimate = proportion(hits(right, total), np.arange(total))
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(right, total).proportion_ci())
    one_sided = stats.binomtest(right, total, alternative="greater").proportion_ci()
    assert Proportion.of(hits(right, total), np.arange(total)).estimate(ONE_SIDED).low == pytest.approx(one_sided.low)


@pytest.mark.parametrize("right", [0, 13, 16])
def test_copies_of_an_image_add_no_certainty(right):
    once = proportion(hits(right, 16), np.arange(16))
    copied = proportion(hits(right, 16).repeat(5), np.arange(16).repeat(5))
    assert copied.model_dump() == pytest.approx(once.model_dump())


def test_images_that_err_independently_count_for_more_than_their_patients():
    independent = np.random.default_rng(0).random(2000) < 0.7
    assert 1700 < Proportion.of(independent, np.arange(500).repeat(4)).size <= 2000


def test_a_mean_of_many_nears_students_interval():
    penalties = np.random.default_rng(0).uniform(size=20_000)
    estimate = mean_penalty(penalties, np.arange(20_000), unseen=1)
    expected = stats.ttest_1samp(penalties, 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=1e-4)


def test_a_mean_of_zeros_has_the_poisson_bound():
    estimate = mean_penalty(np.zeros(100), np.arange(100), unseen=1)
    assert (estimate.low, estimate.high) == pytest.approx((0, stats.chi2.ppf(0.975, 2) / 2 / 100))


def test_a_predictive_value_nears_scipys_relative_risk_interval():
    estimate = predictive_value(Proportion(0.9, 5000), Proportion(0.2, 5000), prior=0.1)
    odds = np.array(stats.contingency.relative_risk(4500, 5000, 1000, 5000).confidence_interval()) / 9
    assert estimate.value == pytest.approx(1 / 3)
    assert (estimate.low, estimate.high) == pytest.approx(odds / (1 + odds), abs=1e-3)


def test_no_false_alarm_in_fifty_does_not_prove_a_high_ppv():
    estimate = predictive_value(Proportion(1, 50), Proportion(0, 50), prior=0.01)
    assert (estimate.value, estimate.high) == (1, 1)
    assert estimate.low == pytest.approx(0.01 / (0.01 + 0.99 * (1 - 0.025 ** (1 / 50))), abs=1e-3)


def test_a_paired_difference_has_tangos_interval():
    """The approval ratings in Agresti's Categorical Data Analysis: 86 of 1,600 changed one way, and 150 the other."""
    estimate = RateDifference(0.55, 0.59, 86 / 1600, 150 / 1600, 1600).estimate(0.025)
    assert estimate.model_dump() == pytest.approx({"value": -0.04, "low": -0.059, "high": -0.021}, abs=5e-4)
