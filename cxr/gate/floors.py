"""The floors on sensitivity and specificity, and the limit on refusals, on the test split."""

from dataclasses import dataclass

import numpy as np

from cxr.evaluation.cases import Cases, count_patients
from cxr.evaluation.intervals import ONE_SIDED, Proportion
from cxr.evaluation.metrics import rates_by_patient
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
    rates, shares = {}, rates_by_patient(exams)
    for name, floor, members, verb, kind in (
        ("sensitivity", policy.min_sensitivity, exams[exams.positive], "found", "positive"),
        ("specificity", policy.min_specificity, exams[~exams.positive], "cleared", "negative"),
    ):
        if patients := count_patients(members.patient):
            hits, unit = members.correct, "examination" if len(members) > patients else "patient"
            counts = f"It {verb} {hits.sum():,} of {counted(len(hits), f'{kind} {unit}')}"
            if len(members) > patients:
                counts += f", of {counted(patients, 'patient')} who weigh the same"
            if members.refused.any():
                counts += f", and refused {members.refused.sum():,}"
            rates[name] = Rate(name, floor, shares[name], f"{counts}.")
    return rates


def floors(images: Cases, policy: PromotionSettings, look: int) -> list[Criterion]:
    test = images.by_patient()

    def floor(key: str, title: str, name: str, exams: Cases) -> Criterion:
        limit = getattr(policy, f"min_{name}")
        question = Question(key, title, f"The lower bound of {name} must be above {percent(limit)}.", limit, look)
        if reason := obstacle(exams, positives=name == "sensitivity", negatives=name == "specificity"):
            return question.unanswered(reason)
        rate = rates_of(exams, policy)[name]
        return question.answer(rate.share.estimate, test, rate.counts)

    criteria = [floor("sensitivity", "Does it find enough of the positive patients?", "sensitivity", test)]
    if test.positive.sum() > test.patients_by_class[0]:
        # Disease that is already known is easier to see.
        title, first = "Does it find enough of them at their first examination?", test[test.positive & ~test.follow_up]
        row = floor("first_sensitivity", title, "sensitivity", _worst_of_each_patient(first))
        if len(first) > count_patients(first.patient):
            note = f"Dates do not show every patient's first examination, so their worst stands for it. {row.note}"
            unshown = (
                {} if row.verdict == "pass" else {"verdict": "inconclusive", "required": False, "more_patients": None}
            )
            row = row.model_copy(update={"note": note, **unshown})
        criteria.append(row)
    return [*criteria, floor("specificity", "Does it clear enough of the negative patients?", "specificity", test)]


def _worst_of_each_patient(exams: Cases) -> Cases:
    misses_first = exams[np.argsort(exams.correct, kind="stable")]
    return misses_first[np.unique(misses_first.patient, return_index=True)[1]].by_patient()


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
