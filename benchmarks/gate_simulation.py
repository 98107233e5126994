"""Simulate the whole gate on populations whose truth is known, and print the tables of docs/gate.md.

Every trial draws a validation split, calibrates both models and fixes their thresholds on it, then draws a
test split. Run: python benchmarks/gate_simulation.py [--trials N] [--table NAME]
"""

import argparse
import math
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import optimize, special

from cxr.evaluation.calibration import Calibration, fit_calibration
from cxr.evaluation.cases import Cases, Codes, Flags, Floats
from cxr.evaluation.intervals import Estimate
from cxr.evaluation.metrics import summarise
from cxr.evaluation.threshold import choose_threshold
from cxr.gate.comparisons import Pair, against_champion
from cxr.gate.paired_differences import auc_difference, sensitivity_to_match
from cxr.gate.verdict import Evidence, judge
from cxr.settings import PromotionSettings, ThresholdSettings

POLICY = PromotionSettings()
VALIDATION_IMAGES = 1050
LOCAL_PREVALENCE = 0.05
PROBE_AUC = 0.8
# How often an image's label is drawn afresh, which gives some patients both labels.
RELABELLED = 0.1


@dataclass(frozen=True)
class Scenario:
    """Outputs are normal with unit variance in each class, and the AUCs are those before any flaw."""

    name: str
    candidate: float = 0.98
    champion: float = 0.98
    anchor: float | None = None
    positives: int = 390
    negatives: int = 234
    between_models: float = 0.8
    images_a_patient: float = 1
    within_patient: float = 0.5
    # The share of patients who look like the other class to every model.
    mislabelled: float = 0
    # The share of patients whose negative images the candidate alone ranks above everything.
    blind_spot: float = 0

    @property
    def prevalence(self) -> float:
        return self.positives / (self.positives + self.negatives)

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(zlib.crc32(self.name.encode()))


TWINS = Scenario("", images_a_patient=2, within_patient=0.9)
SMALL = Scenario("", 0.995, 0.99, positives=50, negatives=50)
FLAWLESS = Scenario("", 1 - 1e-9, 1 - 1e-9, blind_spot=0.02)
EQUAL = [
    Scenario("Base"),
    Scenario("Models correlated 0.5", between_models=0.5),
    Scenario("Models uncorrelated", between_models=0),
    Scenario("An equal anchor too", anchor=0.98),
    Scenario("1.25 images a patient", images_a_patient=1.25),
    Scenario("2 images a patient", images_a_patient=2),
    Scenario("2 images a patient, 1,248 images", images_a_patient=2, positives=780, negatives=468),
    Scenario("100 images", positives=62, negatives=38),
]
WORSE = [
    Scenario("0.96 against 0.98", candidate=0.96),
    Scenario("0.96 against 0.98, models correlated 0.5", candidate=0.96, between_models=0.5),
    replace(TWINS, name="0.96 against 0.98, twins, 1,248 images", candidate=0.96, positives=780, negatives=468),
    Scenario("0.97, equal to the champion, against an anchor of 0.99", 0.97, 0.97, anchor=0.99),
    Scenario("0.995 less a blind spot", 0.995, 0.995, blind_spot=0.02 / 0.995),
    replace(FLAWLESS, name="1 less a blind spot, 180 + 180 images", positives=180, negatives=180),
    replace(
        FLAWLESS,
        name="1 less a blind spot, 2 images a patient, 480 + 480 images",
        images_a_patient=2,
        positives=480,
        negatives=480,
    ),
]
COVERAGE = [
    Scenario("A", champion=0.97),
    Scenario("B", champion=0.97, images_a_patient=2),
    replace(TWINS, name="C", champion=0.97, mislabelled=0.02),
    replace(SMALL, name="D"),
    replace(SMALL, name="E", images_a_patient=2, within_patient=0.9),
    Scenario("F", 0.85, 0.85, positives=40, negatives=160, between_models=0.5),
]


def separation(auc: float) -> float:
    return float(math.sqrt(2) * special.ndtri(auc))


@dataclass(frozen=True)
class Split:
    positive: Flags
    patient: Codes
    outputs: dict[str, Floats]


def draw(rng: np.random.Generator, scenario: Scenario, images: int, exact_classes: bool = False) -> Split:
    pool = 2 * images + 100 if exact_classes else images
    sizes = rng.geometric(1 / scenario.images_a_patient, pool)
    patient = np.repeat(np.arange(pool), sizes)[:pool]
    positive = (rng.random(pool) < scenario.prevalence)[patient]
    positive = np.where(rng.random(pool) < RELABELLED, rng.random(pool) < scenario.prevalence, positive)
    if exact_classes:
        keep = np.where(positive, positive.cumsum() <= scenario.positives, (~positive).cumsum() <= scenario.negatives)
        patient, positive = patient[keep], positive[keep]

    def noise() -> Floats:
        own, image = rng.normal(size=pool)[patient], rng.normal(size=len(patient))
        return _mix(own, image, scenario.within_patient)

    looks_positive = positive ^ (rng.random(pool) < scenario.mislabelled)[patient]
    shared = noise()
    aucs = {"candidate": scenario.candidate, "champion": scenario.champion, "anchor": scenario.anchor}
    outputs = {
        name: separation(auc) * looks_positive + _mix(shared, noise(), scenario.between_models)
        for name, auc in aucs.items()
        if auc is not None
    }
    blind = ~positive & (rng.random(pool) < scenario.blind_spot)[patient]
    outputs["candidate"][blind] = separation(scenario.candidate) + 6
    outputs["probe"] = separation(PROBE_AUC) * positive + noise()
    return Split(positive, patient, outputs)


def _mix(shared: Floats, own: Floats, correlation: float) -> Floats:
    return math.sqrt(correlation) * shared + math.sqrt(1 - correlation) * own


@dataclass(frozen=True)
class Shipped:
    calibration: Calibration
    threshold: float

    def cases(self, test: Split, name: str) -> pd.DataFrame:
        probability = self.calibration.probability(test.outputs[name])
        return pd.DataFrame(
            {
                "label": test.positive.astype(int),
                "group": test.patient,
                "score": self.calibration.score(test.outputs[name]),
                "probability": probability,
                "predicted": (probability >= self.threshold).astype(int),
                "sex": test.patient % 2,
                "site": test.patient % 3,
            }
        )

    def output_at(self, probability: float) -> float:
        return float((special.logit(probability) - self.calibration.intercept) / self.calibration.slope)


def ship(rng: np.random.Generator, scenario: Scenario) -> dict[str, Shipped]:
    validation = draw(rng, scenario, VALIDATION_IMAGES)
    shipped = {}
    for name, outputs in validation.outputs.items():
        if name != "probe":
            calibration = fit_calibration(outputs, validation.positive)
            threshold = choose_threshold(
                calibration.probability(outputs), validation.positive, validation.patient, ThresholdSettings()
            )
            shipped[name] = Shipped(calibration, threshold)
    return shipped


def verdict_rates(scenario: Scenario, trials: int) -> dict[str, float]:
    """How often the gate gives each verdict, and how often each of its criteria passes."""
    rng = scenario.generator()
    counts = Counter({"pass": 0, "inconclusive": 0, "fail": 0})
    for _ in range(trials):
        shipped = ship(rng, scenario)
        test = draw(rng, scenario, scenario.positives + scenario.negatives, exact_classes=True)
        cases = {name: model.cases(test, name) for name, model in shipped.items()}
        pairs = {name: Pair(cases["candidate"], reference) for name, reference in cases.items()}
        probes = {"probe": test.outputs["probe"]}
        judgement = judge({"": Evidence(cases["candidate"], pairs["champion"], pairs.get("anchor"), probes)}, POLICY)
        counts[judgement.verdict] += 1
        for key, verdict in {criterion.key: criterion.verdict for criterion in judgement.criteria}.items():
            counts[key] += verdict == "pass"
    return {key: count / trials for key, count in counts.items()}


def blind_spot_rate(rng: np.random.Generator, patients: int, images_a_patient: float, trials: int) -> float:
    """How often the AUC criterion misses its hardest case: a model flawless but for a margin's blind spot."""
    missed = 0
    for _ in range(trials):
        patient = np.repeat(np.arange(2 * patients), rng.geometric(1 / images_a_patient, 2 * patients))
        positive = patient < patients
        flawless = positive.astype(np.float64)
        blind = ~positive & (rng.random(2 * patients) < POLICY.auc_margin)[patient]
        cases = Cases(positive, patient, np.where(blind, 2, flawless), flawless, positive, unscored=0)
        low = auc_difference(cases, flawless).estimate().low
        missed += low is not None and low > -POLICY.auc_margin
    return missed / trials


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

    def specificity_at(self, sensitivity: float) -> float:
        return float(1 - np.interp(sensitivity, self.sensitivities[::-1], self.false_alarms[::-1]))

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
        matched = sensitivity_to_match(Cases.of(pair.reference), POLICY.min_sensitivity)
        truth |= {
            "auc_vs_champion": ours.auc - theirs.auc,
            "specificity_at_matched_sensitivity": ours.specificity_at(matched) - theirs.specificity_at(matched),
            "sensitivity_vs_champion": truth["sensitivity"] - found,
            "specificity_vs_champion": truth["specificity"] - cleared,
        }
        estimates: dict[str, Estimate] = summarise(pair.candidate, LOCAL_PREVALENCE).metrics | {
            criterion.key: criterion.estimate for criterion in against_champion(pair, POLICY)
        }
        for key, estimate in estimates.items():
            outcomes = held[key]
            if estimate.low is not None and estimate.high is not None:
                outcomes.append(estimate.low <= truth[key] <= estimate.high)
    return {key: (float(np.mean(outcomes)), len(outcomes) / trials) for key, outcomes in held.items()}


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_verdicts(trials: int) -> None:
    print_row("Candidate", "Pass", "Inconclusive", "Fail", "Sensitivity floor met", "AUC met", "Matched met")
    print_row(*["---"] * 7)
    for scenario in EQUAL + WORSE:
        rates = verdict_rates(scenario, trials)
        auc = "auc_vs_champion" if scenario.anchor is None else "auc_vs_anchor"
        keys = ("pass", "inconclusive", "fail", "sensitivity", auc, "specificity_at_matched_sensitivity")
        print_row(scenario.name, *(f"{rates[key]:.1%}" for key in keys))


def print_coverage(trials: int) -> None:
    columns = [coverage(scenario, trials) for scenario in COVERAGE]
    print_row("Figure", *(scenario.name for scenario in COVERAGE))
    print_row(*["---"] * (len(COVERAGE) + 1))
    for key in columns[0]:
        cells = (column[key] for column in columns)
        print_row(f"`{key}`", *(f"{held:.1%}" + (f" (of {had:.0%})" if had < 0.995 else "") for held, had in cells))


def print_blind_spots(trials: int) -> None:
    rng, sizes = np.random.default_rng(0), (150, 200, 240, 275, 310, 400, 600)
    print_row("Patients a class", *map(str, sizes))
    print_row(*["---"] * (len(sizes) + 1))
    for images in (1, 2):
        rates = (blind_spot_rate(rng, patients, images, 3 * trials) for patients in sizes)
        print_row(f"Mean images a patient: {images}", *(f"{rate:.1%}" for rate in rates))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    tables = {"verdicts": print_verdicts, "blind-spots": print_blind_spots, "coverage": print_coverage}
    parser.add_argument("--table", choices=list(tables))
    arguments = parser.parse_args()
    for name in [arguments.table] if arguments.table else tables:
        tables[name](arguments.trials)
        print()


if __name__ == "__main__":
    main()
