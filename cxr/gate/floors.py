"""The floors on sensitivity and specificity, and the limit on refusals, on the test split."""

from dataclasses import dataclass

import pandas as pd

from cxr.evaluation.cases import Cases, count_patients, follow_ups
from cxr.evaluation.intervals import ONE_SIDED, Proportion
from cxr.gate.criteria import Criterion, Question, bounds_text, counted, obstacle, percent
from cxr.settings import PromotionSettings


@dataclass(frozen=True)
class Rate:
    """Sensitivity or specificity in some of the examinations."""

    name: str
    floor: float
    share: Proportion
    counts: str


def rates_of(exams: Cases, policy: PromotionSettings) -> dict[str, Rate]:
    """A class with no patients has no rate."""
    rates = {}
    for name, floor, members, verb, kind in (
        ("sensitivity", policy.min_sensitivity, exams[exams.positive], "found", "positive"),
        ("specificity", policy.min_specificity, exams[~exams.positive], "cleared", "negative"),
    ):
        if patients := count_patients(members.patient):
            hits, several = members.correct, len(members) > patients
            counts = (
                f"It {verb} {hits.sum():,} of {counted(len(hits), kind + (' examination' if several else ' patient'))}"
            )
            counts += f", of {counted(patients, 'patient')} who weigh the same" * several
            counts += f", and refused {members.refused.sum():,}" * bool(members.refused.any())
            rates[name] = Rate(name, floor, Proportion.of_patients(hits, members), f"{counts}.")
    return rates


def floors(frame: pd.DataFrame, images: Cases, policy: PromotionSettings, tail: float) -> list[Criterion]:
    """Known disease is easier to see, so where there are follow-ups, first examinations must hold up alone too."""
    test, later = images.by_patient(), follow_ups(frame)
    asked = [
        ("sensitivity", "sensitivity", test, "Does it find enough of the positive patients?"),
        ("specificity", "specificity", test, "Does it clear enough of the negative patients?"),
    ]
    if (later & images.positive).any():
        title = "Does it find enough of them at their first examination?"
        asked.insert(1, ("first_sensitivity", "sensitivity", images[~later].by_patient(), title))
    criteria = []
    for key, name, exams, title in asked:
        floor = getattr(policy, f"min_{name}")
        question = Question(key, title, f"The lower bound of {name} must be above {percent(floor)}.", floor, tail)
        if reason := obstacle(exams, positives=name == "sensitivity", negatives=name == "specificity"):
            criteria.append(question.unanswered(reason))
        else:
            rate = rates_of(exams, policy)[name]
            criteria.append(question.answer(rate.share.estimate, test, rate.counts))
    return criteria


def refusals(test: Cases, policy: PromotionSettings) -> Criterion:
    """The floors already count each as an error, so this only limits the work that goes back to the readers."""
    limit = policy.max_refused
    rule = f"At most {percent(limit)} of the patients may be refused. A refusal also counts as an error in every rate."
    row = Criterion(
        key="refused", title="Does it answer nearly always?", rule=rule, limit=limit, verdict="inconclusive"
    )
    if reason := obstacle(test, positives=False, negatives=False):
        return row.model_copy(update={"note": reason})
    share = Proportion.of_patients(test.refused, test)
    verdict = (
        "pass" if round(share.value, 9) <= limit else "fail" if share.bounds(ONE_SIDED)[0] > limit else row.verdict
    )
    positive, negative = ((test.refused & (test.positive == side)).sum() for side in (True, False))
    note = f"It refused {positive:,} positive and {negative:,} negative examinations."
    answered = {"estimate": share.estimate(ONE_SIDED), "interval": bounds_text(ONE_SIDED)}
    return row.model_copy(update={"verdict": verdict, "note": note, **answered})
