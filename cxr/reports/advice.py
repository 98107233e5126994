"""What a user should settle before training: labels that wait or are left out, and the chance of passing the gate."""

import json
from collections import Counter

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.cohort.description import describe_images, suitable
from cxr.cohort.patients import patient_groups
from cxr.cohort.records import Records
from cxr.cohort.split_plan import planned_shares
from cxr.gate.criteria import MOST_GROWTH, more_patients
from cxr.gate.sample_size import can_be_judged, chance_of_passing
from cxr.labels.finding_rules import ANY_OTHER_FINDING, OTHER_FINDINGS
from cxr.labels.task import UNLABELLED, Targets, Task
from cxr.settings import Settings

GOOD_AUC, EXCELLENT_AUC, FAIR_CHANCE = 0.95, 0.98, 0.8
MOST_LABELS, MOST_FINDINGS = 200, 8


def waiting_labels(labels: pd.Series, task: Task) -> str:
    """Each distinct text with its count, quoted as params.yaml takes it. Empty if none waits."""
    texts = Counter[str]()
    for label, count in labels[labels != ""].value_counts().items():
        texts.update(dict.fromkeys(sorted(task.undecided_in(label)), count))
    waiting = texts.most_common()
    if not waiting:
        return ""
    lines = [f"  {count:>7,}  pending: {json.dumps(text, ensure_ascii=False)}" for text, count in waiting[:MOST_LABELS]]
    if len(waiting) > MOST_LABELS:
        lines.append(f"  and {len(waiting) - MOST_LABELS:,} more, which `cxr run` lists in outputs/audit.html")
    fate = "their findings count as unknown" if task.has_several else "their images wait"
    lists = "task.positive or task.negative" if task.is_written_short else "a list in task.findings"
    advice = f"Add each that means one of the classes to {lists} in params.yaml."
    return "\n".join([f"These labels have no class, so {fate}. {advice}", *lines])


def findings_left_out(images: pd.DataFrame, task: Task) -> str:
    """Empty unless the task's lists leave out patients who are ill with something else."""
    labels, affected = images.loc[images["label_text"] != "", "label_text"].value_counts(), {}
    for finding in task.findings:
        if own := {text for text in labels.index if finding.is_other_finding(text) and finding.class_of(text) is None}:
            affected[finding.name] = own
    if not affected:
        return ""
    labels, kinds = labels[labels.index.isin(set().union(*affected.values()))], Counter[str]()
    for text, count in labels.items():
        kinds.update(dict.fromkeys(task.kinds_of(text), count))
    del kinds[ANY_OTHER_FINDING]
    named = ", ".join(f"{kind} ({count:,})" for kind, count in kinds.most_common(MOST_FINDINGS))
    lists = "task.negative" if task.is_written_short else f"the negative labels of {', '.join(affected)}"
    return (
        f"The task's lists leave out {labels.sum():,} images with other findings: {named}"
        f"{' and more' if len(kinds) > MOST_FINDINGS else ''}. A clinic sees such patients too, so its specificity "
        f"will be lower than measured. To count them as negative, add `{OTHER_FINDINGS}` to {lists}."
    )


def advice_before_splitting(records: Records, settings: Settings) -> str:
    """Empty while no image has a label."""
    images = suitable(describe_images(records, settings), settings.data)
    images = images.query(f"label != {UNLABELLED} and external == ''")
    images = images.assign(group=patient_groups(images))
    given = images[images["given_split"] == "test"]
    return advice_on_test_size(images, given if len(given) else None, settings) if len(images) else ""


def advice_on_test_size(images: pd.DataFrame, test: pd.DataFrame | None, settings: Settings) -> str:
    """Both frames have `label`, `given_split` and `group`. Without `test`, its size follows from the shares."""
    share = planned_shares(images, settings.split).test if test is None else 1
    known = images if test is None else test
    patients, task = (share * Targets.of(known).patients(known["group"])).round().astype(int), Task(settings.task)
    if task.has_several:
        return _advice_by_finding(task, patients, settings, about=test is None)
    (negative, positive), policy = patients[0].tolist(), settings.promotion.of(task.findings[0].name)

    def chance(auc: float, growth: float = 1) -> float:
        return chance_of_passing(auc, (max(positive, 0.1) * growth, max(negative, 0.1) * growth), policy)

    good, excellent = (min(chance(auc), 0.99) for auc in (GOOD_AUC, EXCELLENT_AUC))
    text = (
        f"The test split gets {'about ' if test is None else ''}{positive:,} positive and {negative:,} negative "
        f"patients. At a first look, the chance of clearing both floors there is at best {good:.0%} for a model with "
        f"a true AUC of {GOOD_AUC}, and {excellent:.0%} for one of {EXCELLENT_AUC}."
    )
    if chance(EXCELLENT_AUC) >= FAIR_CHANCE:
        return text
    if chance(EXCELLENT_AUC, MOST_GROWTH) < FAIR_CHANCE:
        return f"warning: {text} The floors ask for a better model than that, however many patients there are."
    more = more_patients(max(positive + negative, 1), lambda growth: chance(EXCELLENT_AUC, growth) >= FAIR_CHANCE)
    where = "in the test folder" if (images["given_split"] == "test").any() else "in the test split"
    return f"warning: {text} About {more:,} more such patients {where} would raise the second to {FAIR_CHANCE:.0%}."


def _advice_by_finding(task: Task, patients: NDArray[np.int64], settings: Settings, about: bool) -> str:
    lines = [
        f"The test split gets {'about ' * about}these patients. The chance of clearing both floors there, at a first "
        f"look, is for a model with a true AUC of {GOOD_AUC} or {EXCELLENT_AUC} and the best threshold.",
        f"  {'Positive':>8}  {'Negative':>8}  {'Chance':>10}  Finding",
    ]
    for finding, (negative, positive) in zip(task.findings, patients.tolist(), strict=True):
        policy = settings.promotion.of(finding.name)
        good, excellent = (
            min(chance_of_passing(auc, (positive, negative), policy), 0.99) for auc in (GOOD_AUC, EXCELLENT_AUC)
        )
        rare = "" if can_be_judged((positive, negative), policy) else " (too rare to judge)"
        lines.append(f"  {positive:>8,}  {negative:>8,}  {f'{good:.0%} or {excellent:.0%}':>10}  {finding.name}{rare}")
    if not settings.promotion.findings:
        lines.append("Every finding that can be judged must pass. To choose fewer, set promotion.findings now.")
    return "\n".join(lines)
