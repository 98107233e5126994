"""Short runs of the benchmark. Each fails if its count is too far from the target for chance to explain."""

import numpy as np
import pytest
from gate_simulation import (
    COVERAGE,
    EQUAL,
    WORSE,
    Population,
    blind_spot_rate,
    coverage,
    draw,
    ship,
    verdict_rates,
)
from scipy import stats

from cxr.evaluation.metrics import summarise

TRIALS = 100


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
    assert len(rates) == 19
    least = stats.binom.ppf(0.02, TRIALS, 0.93) / TRIALS
    assert {name: held for name, (held, _) in rates.items() if not held >= least} == {}


@by_name(WORSE, "0.96 against 0.98", "0.96 against 0.98, twins", "0.995 less a blind spot")
def test_a_candidate_worse_by_the_margin_rarely_passes(scenario):
    rates = verdict_rates(scenario, TRIALS)
    assert rates["pass"] <= 0.05
    assert rates["auc_vs_champion"] <= stats.binom.ppf(0.98, TRIALS, 0.05) / TRIALS
    # Otherwise a floor that nothing meets would satisfy this test.
    assert rates["sensitivity"] > 0.5


@by_name(EQUAL, "Base")
def test_an_equal_successor_usually_passes(scenario):
    assert verdict_rates(scenario, TRIALS)["pass"] >= 0.8


@by_name(EQUAL, "100 images")
def test_too_few_cases_leave_it_open(scenario):
    assert verdict_rates(scenario, TRIALS // 2)["inconclusive"] >= 0.9


def test_a_blind_spot_is_rarely_missed_when_patients_have_uneven_numbers_of_images():
    assert blind_spot_rate(np.random.default_rng(0), 310, 2, trials=2000) <= 0.05
