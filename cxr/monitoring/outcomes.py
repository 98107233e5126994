"""The champion's hits and misses on new patients, pooled over its batches and held against the gate's floors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.patients import identities
from cxr.evaluation.cases import Cases
from cxr.evaluation.intervals import ONE_SIDED
from cxr.monitoring.drift import Check
from cxr.settings import PromotionSettings

# For each of found, missed, cleared and recalled: the keyed hashes of a picture and of its patient.
Outcomes = dict[str, list[list[str]]]
RATES = {"sensitivity": ("found", "missed", "positive"), "specificity": ("cleared", "recalled", "negative")}
# Shared among a year's batches. A model just at both floors then has a false alarm in under a tenth of its years.
YEARLY_CHANCE, FEWEST_BATCHES = 0.015, 12


def outcomes_of(cases: pd.DataFrame, key: StudyKey) -> Outcomes:
    """Of each patient's first examination in each class. `cases` are labelled, and new to the model."""
    cases = cases.sort_values(["date", "picture"])
    images = Cases.of(cases)
    exams, first_images = images.by_patient(), np.unique(images.examination, return_index=True)[1]
    rows = cases.iloc[first_images].assign(correct=exams.correct).drop_duplicates(["group", "label"])
    outcomes: Outcomes = {name: [] for right, wrong, _ in RATES.values() for name in (right, wrong)}
    for (picture, label, correct), names in zip(
        rows[["picture", "label", "correct"]].to_numpy(), identities(rows), strict=True
    ):
        outcome = RATES["sensitivity" if label else "specificity"][not correct]
        outcomes[outcome].append([key.fingerprint(f"outcome:{name}") for name in (picture, names[0])])
    return outcomes


def against_floors(batches: Sequence[Outcomes], policy: PromotionSettings, findings: int = 1) -> list[Check]:
    """`batches` are the last year's, oldest first. A patient counts once, and a picture by its latest label."""
    rows = [(at, name, *marks) for at, batch in enumerate(batches) for name, own in batch.items() for marks in own]
    pooled = pd.DataFrame(rows, columns=["batch", "outcome", "picture", "patient"])
    pooled = pooled.groupby("picture", sort=False).agg({"batch": "first", "outcome": "last", "patient": "last"})
    checks = []
    for rate, (right, wrong, _) in RATES.items():
        own = pooled[pooled["outcome"].isin([right, wrong])].drop_duplicates("patient")
        counts = (own["outcome"] == wrong).groupby(own["batch"]).agg(["sum", "size"])
        floor = getattr(policy, f"min_{rate}")
        checks.append(against_floor(rate, counts["sum"].tolist(), counts["size"].tolist(), floor, findings))
    return checks


def against_floor(rate: str, errors: Sequence[int], patients: Sequence[int], floor: float, findings: int = 1) -> Check:
    """A fall may have begun with any batch, so each run of batches up to the last is tested.

    That many `findings` share the chance of a false alarm.
    """
    verb, _, kind = RATES[rate]
    if not len(patients):
        return Check(key=rate, result="not checked", finding=f"No labelled {kind} patient is new to the model yet.")
    wrong, seen = np.cumsum(errors[::-1]), np.cumsum(patients[::-1])
    chances = stats.binom.sf(wrong - 1, seen, 1 - floor)
    fell = chances.min() < YEARLY_CHANCE / findings / max(len(patients), FEWEST_BATCHES)
    run = int(chances.argmin()) if chances.min() < ONE_SIDED else len(patients) - 1
    value = float(1 - wrong[run] / seen[run])
    shown = stats.binom.cdf(wrong[run], seen[run], 1 - floor) < ONE_SIDED
    finding = (
        f"It {verb} {seen[run] - wrong[run]:,} of {seen[run]:,} new {kind} patients ({value:.1%}) in the last "
        f"{f'{run + 1} batches' if run else 'batch'} that had any. The floor is {floor:.0%}."
    )
    result = "drift" if fell else "steady" if shown else "not shown"
    return Check(key=rate, result=result, finding=finding, value=value, p_value=float(chances.min()))
