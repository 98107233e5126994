"""A study's task, which is a list of findings, and its targets: each image's label for each finding."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.labels.finding_rules import Finding
from cxr.settings import TaskSettings

UNLABELLED = -1
OWN_SUBGROUP = "subgroup."  # before the name of a column that data.subgroups asks for


class Task:
    def __init__(self, settings: TaskSettings) -> None:
        self.findings = [Finding(labels, settings.other_findings) for labels in settings.findings]

    def class_of(self, label: str, catch_all: bool = True) -> int | None:
        """1 if it is positive for any finding, 0 if it is negative for all that it speaks of, or else None."""
        values = (finding.class_of(label, catch_all) for finding in self.findings)
        return max((value for value in values if value is not None), default=None)

    def waits(self, label: str) -> bool:
        """Whether a label has no class, and is not plainly a finding that the task leaves out."""
        return self.class_of(label) is None and not self.are_findings([label])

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

    @classmethod
    def of(cls, images: pd.DataFrame) -> Self:
        return cls(images[finding_columns(images)].to_numpy(np.int64))

    def as_columns(self, task: Task) -> dict[str, NDArray[np.int64]]:
        each = {f"label.{finding.name}": labels for finding, labels in zip(task.findings, self.labels.T, strict=True)}
        return {"label": self.labels.max(axis=1)} | (each if len(each) > 1 else {})

    def __getitem__(self, images: Any) -> "Targets":
        return Targets(self.labels[images])

    @property
    def known(self) -> NDArray[np.bool_]:
        return np.asarray(self.labels != UNLABELLED)

    @property
    def by_class(self) -> NDArray[np.bool_]:
        """Two columns for each finding: its negative images, then its positive ones."""
        return np.asarray(self.labels.repeat(2, axis=1) == [0, 1] * self.labels.shape[1])


def finding_columns(images: pd.DataFrame) -> list[str]:
    return list(images.filter(regex=r"^label\.")) or ["label"]


def cases_of(images: pd.DataFrame, finding: int) -> pd.DataFrame:
    """The images whose label for the finding at this position is known, with that as their `label`."""
    cases = images.assign(label=images[finding_columns(images)[finding]])
    return cases[cases["label"] != UNLABELLED]


def own_subgroups(table: pd.DataFrame) -> list[str]:
    return [column for column in table if column.startswith(OWN_SUBGROUP)]
