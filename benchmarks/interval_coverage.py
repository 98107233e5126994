"""How often each 95% interval holds the true value, on populations whose truth is known.

python benchmarks/interval_coverage.py [TRIALS]
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
from populations import Scenario, Shipped, draw, print_table, separation, ship
from scipy import optimize, special

from cxr.evaluation.cases import Cases, Floats
from cxr.evaluation.intervals import TWO_SIDED, Estimate
from cxr.evaluation.metrics import summarise
from cxr.gate.comparisons import Pair
from cxr.gate.differences import auc_difference, rate_difference

LOCAL_PREVALENCE = 0.05
TWINS = Scenario("", images_a_patient=2, within_patient=0.9)
SMALL = Scenario("", 0.995, 0.99, positives=50, negatives=50)
COVERAGE = [
    Scenario("A", champion=0.97),
    Scenario("B", champion=0.97, images_a_patient=2),
    replace(TWINS, name="C", champion=0.97, mislabelled=0.02),
    replace(SMALL, name="D"),
    replace(SMALL, name="E", images_a_patient=2, within_patient=0.9),
    Scenario("F", 0.85, 0.85, positives=40, negatives=160, between_models=0.5),
]


class Population:
    """One model's true figures, by integration over its outputs. It shares no code with the product."""

    def __init__(self, auc: float, scenario: Scenario) -> None:
        self.gap, self.flip, self.prior = separation(auc), scenario.mislabelled, scenario.prevalence
        edges = np.linspace(-7, self.gap + 7, 1500)
        self.grid = (edges[1:] + edges[:-1]) / 2
        self.sensitivities, self.false_alarms = self.above(self.grid, True), self.above(self.grid, False)
        self.positives = -np.diff(self.above(edges, True)) * self.prior
        self.negatives = -np.diff(self.above(edges, False)) * (1 - self.prior)
        self.auc = float(self.positives @ (1 - self.false_alarms) / self.prior)
        self.best_slope = optimize.minimize(lambda line: self.loss(line[0] * self.grid + line[1]), [1, 0]).x[0]

    def above(self, output: Floats | float, positive: bool) -> Floats:
        looks_positive = 1 - self.flip if positive else self.flip
        return np.asarray(
            looks_positive * special.ndtr(self.gap - output) + (1 - looks_positive) * special.ndtr(-output)
        )

    def loss(self, score: Floats) -> float:
        return float(self.positives @ np.logaddexp(0, -score) + self.negatives @ np.logaddexp(0, score))

    def rates(self, model: Shipped, probability: float) -> tuple[float, float]:
        cut = model.output_at(probability)
        return float(self.above(cut, True)), float(1 - self.above(cut, False))

    def metrics(self, model: Shipped) -> dict[str, float]:
        prior, local = self.prior, LOCAL_PREVALENCE
        found, cleared = self.rates(model, model.threshold)
        found_at_half, cleared_at_half = self.rates(model, 0.5)
        score = model.calibration.slope * self.grid + model.calibration.intercept
        everyone = self.positives + self.negatives
        precision = _bayes(self.sensitivities, self.false_alarms, prior)
        return {
            "auc": self.auc,
            "average_precision": float(self.positives @ precision / prior),
            "accuracy": prior * found + (1 - prior) * cleared,
            "accuracy_at_half": prior * found_at_half + (1 - prior) * cleared_at_half,
            "sensitivity": found,
            "specificity": cleared,
            "f1": 2 / (1 / found + 1 / float(_bayes(found, 1 - cleared, prior))),
            "ppv": float(_bayes(found, 1 - cleared, prior)),
            "npv": float(_bayes(cleared, 1 - found, 1 - prior)),
            "ppv_at_prevalence": float(_bayes(found, 1 - cleared, local)),
            "npv_at_prevalence": float(_bayes(cleared, 1 - found, 1 - local)),
            "loss": self.loss(score),
            "brier": float(self.positives @ special.expit(-score) ** 2 + self.negatives @ special.expit(score) ** 2),
            "calibration_slope": self.best_slope / model.calibration.slope,
            "calibration_intercept": optimize.brentq(
                lambda shift: everyone @ special.expit(score + shift) - prior, -20, 20
            ),
        }


def _bayes(right: Floats | float, wrong: Floats | float, prior: float) -> Floats:
    return np.asarray(prior * right / (prior * right + (1 - prior) * wrong))


def differences(ours: Cases, theirs: Cases) -> dict[str, Estimate]:
    classes = {"sensitivity": ours.positive, "specificity": ~ours.positive}
    found = {name: rate_difference(ours[rows], theirs.correct[rows]) for name, rows in classes.items()}
    found["auc"] = auc_difference(ours, theirs.score)
    return {f"{name}_vs_champion": difference.estimate(TWO_SIDED) for name, difference in found.items()}


def coverage(scenario: Scenario, trials: int) -> dict[str, tuple[float, float]]:
    """For each figure: how often its interval holds the truth when it has one, and how often it has one."""
    rng = scenario.generator()
    ours, theirs = Population(scenario.candidate, scenario), Population(scenario.champion, scenario)
    held: defaultdict[str, list[bool]] = defaultdict(list)
    for _ in range(trials):
        shipped = ship(rng, scenario)
        test = draw(rng, scenario, scenario.positives + scenario.negatives)
        pair = Pair(*(shipped[name].cases(test, name) for name in ("candidate", "champion")))
        truth = ours.metrics(shipped["candidate"])
        found, cleared = theirs.rates(shipped["champion"], shipped["champion"].threshold)
        truth |= {f"by_patient.{key}": truth[key] for key in ("auc", "sensitivity", "specificity")} | {
            "auc_vs_champion": ours.auc - theirs.auc,
            "sensitivity_vs_champion": truth["sensitivity"] - found,
            "specificity_vs_champion": truth["specificity"] - cleared,
        }
        summary = summarise(pair.candidate, LOCAL_PREVALENCE)
        estimates: dict[str, Estimate] = (
            summary.metrics
            | {f"by_patient.{key}": estimate for key, estimate in summary.by_patient.items() if key != "refused"}
            | differences(*pair.by_patient())
        )
        for key, estimate in estimates.items():
            outcomes = held[key]
            if estimate.low is not None and estimate.high is not None:
                outcomes.append(estimate.low <= truth[key] <= estimate.high)
    return {key: (float(np.mean(outcomes)), len(outcomes) / trials) for key, outcomes in held.items()}


def main(trials: int) -> None:
    columns = [coverage(scenario, trials) for scenario in COVERAGE]
    cells = {key: [column[key] for column in columns] for key in columns[0]}
    rows = (
        [f"`{key}`", *(f"{held:.1%}" + (f" (of {had:.0%})" if had < 0.995 else "") for held, had in own)]
        for key, own in cells.items()
    )
    print_table(["Figure", *(scenario.name for scenario in COVERAGE)], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
