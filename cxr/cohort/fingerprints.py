"""The study's key, and the fingerprints of patients and pictures that it makes."""

import hmac
import secrets
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from cxr.cohort.patients import identities
from cxr.errors import CxrError
from cxr.files import value_digest
from cxr.labels.task import Task

LabelMarks = dict[str, list[str]]  # for each finding, a fingerprint of each image with its label


class StudyKey:
    """Patient ids are easy to guess, so only fingerprints made with this secret may leave the study."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise CxrError("The study's key, data/key, is missing. Fetch it: dvc pull")
        self._secret = path.read_bytes()
        self.id = self.fingerprint("the id of this key")

    @staticmethod
    def draw(path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="ascii") as file:
            file.write(secrets.token_hex(32))

    def require_maker_of(self, version: int, key_id: str) -> None:
        if key_id != self.id:
            raise CxrError(
                f"Version {version} was made with another key than data/key, so nobody can tell which patients "
                "it has seen. Restore the key: dvc pull"
            )

    def fingerprint(self, text: str) -> str:
        return hmac.digest(self._secret, text.encode(), "sha256").hex()[:20]

    def fingerprints(self, images: pd.DataFrame) -> list[str]:
        return sorted({self.fingerprint(name) for names in identities(images) for name in names})

    def recognises(self, images: pd.DataFrame, fingerprints: Iterable[str]) -> pd.Series:
        """Which images, or their patients, are among these fingerprints."""
        known = set(fingerprints)
        found = [any(self.fingerprint(name) in known for name in names) for names in identities(images)]
        return pd.Series(found, index=images.index, dtype=bool)

    def possible_marks(self, images: pd.DataFrame) -> pd.DataFrame:
        """The fingerprint of each image with the label 0, and with the label 1."""
        marks = {
            label: [self.fingerprint(f"label:{sha256}:{label}") for sha256 in images["sha256"]] for label in (0, 1)
        }
        return pd.DataFrame(marks, images.index, dtype=object)

    def label_marks(self, images: pd.DataFrame, task: Task) -> LabelMarks:
        marks = self.possible_marks(images)
        return {
            finding.name: sorted(
                {mark for label in (0, 1) for mark in marks.loc[images[finding.column] == label, label]}
            )
            for finding in task.findings
        }


def set_digest(images: pd.DataFrame) -> str:
    """Names a set of images."""
    return value_digest(sorted(images["sha256"]))[:12]
