"""What a user should settle before training: labels that wait, and a test split too small for the gate."""

import json
import math

import pandas as pd

from cxr.cohort.description import describe_images, suitable
from cxr.cohort.patients import patient_groups
from cxr.cohort.records import Records
from cxr.gate.sample_size import patients_needed, patients_needed_to_compare
from cxr.labels.task import UNLABELLED, Task
from cxr.settings import Settings

LARGEST_SENSIBLE_SHARE = 0.6
MOST_LABELS = 200


def waiting_labels(labels: pd.Series, task: Task) -> str:
    """Each distinct text with its count, quoted as params.yaml takes it. Empty if none waits."""
    waiting = [(text, count) for text, count in labels.value_counts().items() if text and task.waits(text)]
    if not waiting:
        return ""
    lines = [f"  {count:>7,}  pending: {json.dumps(text, ensure_ascii=False)}" for text, count in waiting[:MOST_LABELS]]
    if len(waiting) > MOST_LABELS:
        lines.append(f"  and {len(waiting) - MOST_LABELS:,} more, which `cxr run` lists in outputs/audit.html")
    advice = "Add each that means one of the classes to task.positive or task.negative in params.yaml."
    return "\n".join([f"These labels have no class, so their images wait. {advice}", *lines])


def advice_before_splitting(records: Records, settings: Settings) -> str:
    """Empty while no image has a label."""
    images = suitable(describe_images(records, settings), settings.data)
    images = images.query(f"label != {UNLABELLED} and external == ''")
    images = images.assign(group=patient_groups(images))
    given = images[images["given_split"] == "test"]
    return advice_on_test_size(images, given if len(given) else None, settings) if len(images) else ""


def advice_on_test_size(images: pd.DataFrame, test: pd.DataFrame | None, settings: Settings) -> str:
    """Both frames have `label`, `given_split` and `group`. Without `test`, its size follows from `split.test`."""

    def patients(part: pd.DataFrame) -> list[int]:
        return [part.loc[part["label"] == label, "group"].nunique() for label in (1, 0)]

    in_all = patients(images)
    in_test = [round(count * settings.split.test) for count in in_all] if test is None else patients(test)

    def share_for(needed: tuple[int, int]) -> str:
        if (images["given_split"] == "test").any():
            return "The test folder is kept as it is, so add patients to it."
        share = max(need / max(count, 1) for need, count in zip(needed, in_all, strict=True))
        if share > LARGEST_SENSIBLE_SHARE:
            return "No sensible share gives that many: the study needs more patients."
        return f"A split.test of {math.ceil(share * 100) / 100} gives that many."

    floors, comparison = patients_needed(settings.promotion), patients_needed_to_compare(settings.promotion)
    about = "about " if test is None else ""
    text = f"The test split gets {about}{in_test[0]:,} positive and {in_test[1]:,} negative patients"
    if any(count < need for count, need in zip(in_test, floors, strict=True)):
        return (
            f"warning: {text}: too few for the gate ever to pass. Even a faultless model needs "
            f"{floors[0]} and {floors[1]}. {share_for(floors)}"
        )
    if min(in_test) < comparison:
        return (
            f"{text}: enough for a first model to pass the gate. Showing that a successor is as good may take "
            f"{comparison} of each. {share_for((comparison, comparison))}"
        )
    return f"{text}: enough for the gate to pass."
