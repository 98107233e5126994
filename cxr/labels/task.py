"""A study's task, which is a list of findings, and its targets: each image's label for each finding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.labels.finding_rules import Finding, names_of_disease, positive_name
from cxr.labels.readings import WHOLE, readings_in
from cxr.labels.vocabulary import plain
from cxr.settings import TaskSettings

UNLABELLED = -1
OWN_SUBGROUP = "subgroup."  # before the name of a column that data.subgroups asks for


class Task:
    def __init__(self, settings: TaskSettings) -> None:
        named = settings.findings or {positive_name(settings): settings}
        known = [*settings.other_findings, *(label for own in named.items() for label in names_of_disease(*own))]
        self.has_several, self.is_written_short = len(named) > 1, not settings.findings
        self.findings = [
            Finding(name, labels, f"label.{name}" if self.has_several else "label", known, settings.readers)
            for name, labels in named.items()
        ]

    def among(self, images: pd.DataFrame) -> list[Finding]:
        """The findings that this table has labels for."""
        return [finding for finding in self.findings if finding.column in images]

    def matching(self, names: Sequence[str]) -> dict[Finding, int]:
        """Where each finding stands among those of a model or a review, which may be of an earlier task."""
        if len(names) == len(self.findings) == 1:
            return {self.findings[0]: 0}
        by_name = {plain(name): position for position, name in enumerate(names)}
        found = {
            finding: by_name.pop(plain(finding.name)) for finding in self.findings if plain(finding.name) in by_name
        }
        for name, position in by_name.items():
            if renamed := [finding for finding in self.findings if finding not in found and finding.is_named_by(name)]:
                found[renamed[0]] = position
        return {finding: found[finding] for finding in self.findings if finding in found}

    def classes_of(self, label: str, catch_all: bool = True) -> tuple[int | None, ...]:
        return tuple(finding.class_of(label, catch_all) for finding in self.findings)

    def class_of(self, label: str, catch_all: bool = True) -> int | None:
        """1 if it is positive for any finding, 0 if it is negative for all that it speaks of, or else None."""
        return max((value for value in self.classes_of(label, catch_all) if value is not None), default=None)

    def waits(self, label: str) -> bool:
        """Whether a label has no class, and is not plainly a finding that the task leaves out."""
        return self.class_of(label) is None and not self.are_findings([label])

    def undecided_in(self, label: str) -> set[str]:
        """The texts in a label that give no class."""
        return {
            answer
            for reading in readings_in(label)
            for heading, answer in reading.items()
            if (self.waits(answer) if heading == WHOLE else None in self._answered(heading, answer))
        }

    def _answered(self, heading: str, answer: str) -> list[int | None]:
        return [finding.class_of_answer(answer) for finding in self.findings if finding.is_named_by(heading)]

    def kinds_of(self, label: str) -> list[str]:
        """For subgroups: the findings that a label names."""
        if readings_in(label) != [{WHOLE: label}]:
            label = "|".join(finding.name for finding in self.findings if finding.class_of(label) == 1) or "no finding"
        by_finding = [finding.kinds_of(label) for finding in self.findings]
        return list(dict.fromkeys(kind for kinds in by_finding for kind in kinds))

    def is_named_by(self, heading: str) -> bool:
        return any(finding.is_named_by(heading) for finding in self.findings)

    def are_findings(self, labels: list[str]) -> bool:
        return all(any(finding.is_list(label) for finding in self.findings) for label in labels)


@dataclass(frozen=True)
class Targets:
    """An images × findings array of 1, 0 and UNLABELLED.

    In a table, `label` says whether an image has any of the findings. Several have a column `label.NAME` each too.
    """

    labels: NDArray[np.int64]
    boxes: NDArray[np.float32] | None = None  # for training, as `boxes.as_array` gives them

    @classmethod
    def of(cls, images: pd.DataFrame) -> Self:
        return cls(images[finding_columns(images)].to_numpy(np.int64))

    def as_columns(self, task: Task) -> dict[str, NDArray[np.int64]]:
        each = {finding.column: labels for finding, labels in zip(task.findings, self.labels.T, strict=True)}
        return {"label": self.labels.max(axis=1)} | each

    def __getitem__(self, images: Any) -> "Targets":
        return Targets(self.labels[images], None if self.boxes is None else self.boxes[images])

    @property
    def known(self) -> NDArray[np.bool_]:
        return np.asarray(self.labels != UNLABELLED)

    @property
    def by_class(self) -> NDArray[np.bool_]:
        """Two columns for each finding: its negative images, then its positive ones."""
        return np.asarray(self.labels.repeat(2, axis=1) == [0, 1] * self.labels.shape[1])

    def patients(self, groups: Any) -> NDArray[np.int64]:
        """For each finding, the number of negative patients and of positive ones."""
        has_class = pd.DataFrame(self.by_class).groupby(np.asarray(groups)).any()
        return np.asarray(has_class.sum(), np.int64).reshape(-1, 2)

    @property
    def has_both_classes(self) -> NDArray[np.bool_]:
        """For each finding."""
        return np.asarray(self.by_class.any(axis=0).reshape(-1, 2).all(axis=1))


def finding_columns(images: pd.DataFrame) -> list[str]:
    return list(images.filter(regex=r"^label\.")) or ["label"]


def cases_of(images: pd.DataFrame, finding: Finding) -> pd.DataFrame:
    """The images whose label for this finding is known, with that as their `label`."""
    cases = images.assign(label=images[finding.column])
    return cases[cases["label"] != UNLABELLED]


def own_subgroups(table: pd.DataFrame) -> list[str]:
    return [column for column in table if column.startswith(OWN_SUBGROUP)]


def figure_key(key: str, finding: str, has_several: bool) -> str:
    """The name of one finding's figure, in MLflow and in a model's reference."""
    return f"findings.{finding}.{key}" if has_several else key


def logit_column(label_column: str, recipe: str) -> str:
    """Where validation.csv has a recipe's logits for that finding."""
    return label_column.replace("label", recipe, 1)
