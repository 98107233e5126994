"""Short runs of the benchmark. Each fails if its count is too far from the target for chance to explain."""

from dataclasses import replace

import numpy as np
import pytest
from gate_simulation import (
    SITES,
    TRICKS,
    WRONG,
    ever_passes,
    first_alarm,
    first_model,
    successor,
    verdict_rates,
)
from interval_coverage import COVERAGE, Population, coverage
from populations import draw, ship
from scipy import stats

from cxr.evaluation.metrics import summarise

TRIALS = 50


def allowed(chance, trials=TRIALS):
    """The lowest and the highest share that this true chance gives 98% of the time."""
    return stats.binom.ppf([0.02, 0.98], trials, chance) / trials


def by_name(scenarios, *starts):
    chosen = [next(scenario for scenario in scenarios if scenario.name.startswith(start)) for start in starts]
    return pytest.mark.parametrize("scenario", chosen, ids=starts)


@by_name(COVERAGE, "C")
def test_the_simulations_truth_is_what_a_huge_sample_shows(scenario):
    rng = np.random.default_rng(0)
    model = ship(rng, scenario)["candidate"]
    metrics = summarise(model.cases(draw(rng, scenario, 200_000), "candidate"), 0.05).metrics
    for name, truth in Population(scenario.candidate, scenario).metrics(model).items():
        assert abs(metrics[name].value - truth) < metrics[name].high - metrics[name].low, name


@by_name(COVERAGE, "A", "C", "D")
def test_intervals_cover(scenario):
    rates = coverage(scenario, TRIALS)
    assert len(rates) == 21
    assert {name: held for name, (held, _) in rates.items() if not held >= allowed(0.93)[0]} == {}


@by_name(WRONG, "Sensitivity 90%", "AUC 0.96 against 0.98", "AUC 0.995, but blind", "Mostly knows the site")
def test_a_candidate_on_the_wrong_side_rarely_passes(scenario):
    rates = verdict_rates(scenario, TRIALS)
    assert rates["pass"] <= allowed(0.05)[1]
    # Otherwise a floor that nothing meets would satisfy this test.
    assert rates["specificity"] > 0.5


@pytest.mark.parametrize("trick", TRICKS)
def test_what_flatters_a_figure_rarely_earns_a_pass(trick):
    rng = np.random.default_rng(0)
    assert np.mean([TRICKS[trick](rng).verdict == "pass" for _ in range(TRIALS)]) <= allowed(0.05)[1]


def test_twelve_looks_rarely_give_a_false_pass():
    rng = np.random.default_rng(0)
    assert np.mean([ever_passes(rng, 0, 0) for _ in range(TRIALS)]) <= allowed(0.05)[1]


@pytest.mark.parametrize(
    ("scenario", "target"),
    [
        (first_model(800, 0.98), 0.8),
        (first_model(2000, 0.95), 0.55),
        (successor(2000, 0.98, 0.8), 0.75),
        (replace(SITES, candidate=0.98), 0.95),
    ],
)
def test_a_good_model_passes(scenario, target):
    assert verdict_rates(scenario, TRIALS)["pass"] >= allowed(target)[0]


@pytest.mark.parametrize(("rate", "patients"), [(0.75, 20), (0.85, 200)])
def test_monitoring_catches_a_fall_within_six_months_and_seldom_cries_wolf(rate, patients):
    rng = np.random.default_rng(0)
    assert np.isfinite([first_alarm(rng, [0.95] * 6 + [rate] * 6, patients) for _ in range(200)]).mean() >= 0.9
    assert np.isfinite([first_alarm(rng, [0.9] * 12, patients) for _ in range(200)]).mean() <= 0.05
