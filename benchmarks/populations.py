"""Simulated patients, and models that are calibrated and given a threshold as cxr does it."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from cxr.cohort.split_plan import planned_folds, planned_shares
from cxr.evaluation.calibration import Calibration, fit_calibration
from cxr.evaluation.cases import Cases, Codes, Flags, Floats
from cxr.evaluation.threshold import choose_threshold
from cxr.gate.sample_size import aim_of_threshold
from cxr.settings import PromotionSettings, SplitSettings, ThresholdSettings

POLICY = PromotionSettings()
SPLIT, THRESHOLD = SplitSettings(train="auto", val="auto", test="auto"), ThresholdSettings(sensitivity="auto")
PROBE_AUC = 0.8
# How often an image's label is drawn afresh, which gives some patients both labels.
RELABELLED = 0.1


@dataclass(frozen=True)
class Scenario:
    """Outputs are normal with unit variance in each class, and the AUCs are those before any flaw."""

    name: str
    candidate: float = 0.98
    champion: float | None = 0.98
    anchor: float | None = None
    positives: int = 390  # test images
    negatives: int = 234
    validation: int = 1050
    between_models: float = 0.8
    images_a_patient: float = 1
    within_patient: float = 0.5
    # The share of patients who look like the other class to every model.
    mislabelled: float = 0
    # The share of patients whose negative images the candidate alone ranks above everything.
    blind_spot: float = 0
    # The share of the ill who come from one site, and of the healthy who come from the other.
    confounding: float = 0.5
    # What the first site adds to the candidate's outputs.
    site_effect: float = 0
    # The candidate's true sensitivity or specificity, in place of a threshold from validation.
    sensitivity: float | None = None
    specificity: float | None = None
    # How much higher the champion's is.
    behind: float = 0

    @property
    def prevalence(self) -> float:
        return self.positives / (self.positives + self.negatives)

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(zlib.crc32(self.name.encode()))

    def in_a_study_of(self, patients: int) -> Self:
        """With equal classes, and the shares and folds that a new study would choose."""
        study = pd.DataFrame({"label": np.arange(patients) % 2, "group": np.arange(patients), "given_split": ""})
        shares = planned_shares(study, SPLIT)
        test, val = round(patients * shares.test / 2), round(patients * shares.val)
        development = study[2 * test :].assign(split=lambda rest: np.where(np.arange(len(rest)) < val, "val", "train"))
        validation = len(development) if planned_folds(development, SPLIT) > 1 else val
        return replace(self, positives=test, negatives=test, validation=validation)


def separation(auc: float) -> float:
    return float(math.sqrt(2) * special.ndtri(auc))


@dataclass(frozen=True)
class Split:
    positive: Flags
    patient: Codes
    site: Codes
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
        return mix(own, image, scenario.within_patient)

    looks_positive = positive ^ (rng.random(pool) < scenario.mislabelled)[patient]
    site = (positive == (rng.random(pool) < scenario.confounding)[patient]).astype(np.intp)
    shared = noise()
    aucs = {"candidate": scenario.candidate, "champion": scenario.champion, "anchor": scenario.anchor}
    outputs = {
        name: separation(auc) * looks_positive + mix(shared, noise(), scenario.between_models)
        for name, auc in aucs.items()
        if auc is not None
    }
    outputs["candidate"] += scenario.site_effect * site
    blind = ~positive & (rng.random(pool) < scenario.blind_spot)[patient]
    outputs["candidate"][blind] = separation(scenario.candidate) + 6
    outputs["probe"] = separation(PROBE_AUC) * positive + noise()
    return Split(positive, patient, site, outputs)


def draw_test(rng: np.random.Generator, scenario: Scenario) -> Split:
    return draw(rng, scenario, scenario.positives + scenario.negatives, exact_classes=True)


def mix(shared: Floats, own: Floats, correlation: float) -> Floats:
    return math.sqrt(correlation) * shared + math.sqrt(1 - correlation) * own


@dataclass(frozen=True)
class Shipped:
    calibration: Calibration
    threshold: float

    @classmethod
    def cut_at(cls, output: float) -> Self:
        return cls(Calibration(slope=1, intercept=-output), 0.5)

    def cases(self, test: Split, name: str) -> pd.DataFrame:
        columns = {
            "label": test.positive.astype(int),
            "group": test.patient,
            "score": self.calibration.score(test.outputs[name]),
            "predicted": (self.calibration.probability(test.outputs[name]) >= self.threshold).astype(int),
            "sex": test.patient % 2,
            "site": test.site,
        }
        return pd.DataFrame(columns)

    def output_at(self, probability: float) -> float:
        return float((special.logit(probability) - self.calibration.intercept) / self.calibration.slope)


def ship(rng: np.random.Generator, scenario: Scenario) -> dict[str, Shipped]:
    validation = draw(rng, scenario, scenario.validation)
    shipped = {name: tuned(validation, name, scenario) for name in validation.outputs if name != "probe"}
    for name, lead in {"candidate": 0, **({"champion": scenario.behind} if scenario.behind else {})}.items():
        if scenario.sensitivity:
            shipped[name] = Shipped.cut_at(separation(scenario.candidate) - special.ndtri(scenario.sensitivity + lead))
        if scenario.specificity:
            shipped[name] = Shipped.cut_at(special.ndtri(scenario.specificity + lead))
    return shipped


def tuned(validation: Split, name: str, scenario: Scenario) -> Shipped:
    calibration = fit_calibration(validation.outputs[name], validation.positive)
    cases = Cases.of(Shipped(calibration, 0.5).cases(validation, name))
    test = scenario.positives / scenario.images_a_patient, scenario.negatives / scenario.images_a_patient
    aim = aim_of_threshold(cases.patients_by_class, test, POLICY)
    return Shipped(calibration, choose_threshold(cases, THRESHOLD, aim))


def print_table(headings: list[str], rows: Iterable[list[str]]) -> None:
    print("| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()
