"""The columns of a cases frame as arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.intp]


@dataclass(frozen=True)
class Cases:
    """One entry an image. `patient` numbers the groups from 0."""

    positive: Flags
    patient: Codes
    score: Floats
    probability: Floats
    flagged: Flags
    unscored: int
    refused: Flags | bool = False

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        if frame.empty:
            return cls(np.zeros(0, bool), np.zeros(0, np.intp), np.zeros(0), np.zeros(0), np.zeros(0, bool), 0)
        label, score, probability, predicted = (
            frame[column].to_numpy(dtype=np.float64, na_value=np.nan)
            for column in ("label", "score", "probability", "predicted")
        )
        if not ((label == 0) | (label == 1)).all():
            raise ValueError("every label must be 0 or 1")
        patient = pd.factorize(frame["group"], use_na_sentinel=False)[0]
        scored = np.isfinite(score) & np.isfinite(probability) & np.isfinite(predicted)
        refused = (frame["refusal"] != "").to_numpy(bool) if "refusal" in frame else False
        return cls(label == 1, patient, score, probability, predicted == 1, int((~scored).sum()), refused)

    @property
    def score_for_calls(self) -> Floats:
        """A refused image is a positive call wherever the threshold lies."""
        return np.where(self.refused, self.score.max(initial=0) + 1, self.score)

    @property
    def correct(self) -> Flags:
        return np.asarray(self.flagged == self.positive)

    @property
    def patients_by_class(self) -> tuple[int, int]:
        """Positive, then negative."""
        return count_patients(self.patient[self.positive]), count_patients(self.patient[~self.positive])

    @property
    def has_both_classes(self) -> bool:
        return bool(self.positive.any() and not self.positive.all())


def positive_calls(probability: Floats, threshold: float, refused: Flags | bool) -> Flags:
    """A refused image goes to a reader, so it counts as one."""
    return np.asarray((probability >= threshold) | refused)


def count_patients(patient: Codes) -> int:
    return int(np.count_nonzero(np.bincount(patient)))


def patient_totals(values: Floats | Flags, patient: Codes) -> Floats:
    """Patients are independent and their images are not, so every variance is taken over these sums."""
    return np.asarray(np.bincount(patient, weights=values), dtype=np.float64)


def typical_images(patient: Codes) -> float:
    """How many images the patient of a random image has: the design effect if they all agree."""
    sizes = np.bincount(patient)
    return float(sizes @ sizes / sizes.sum())


def effective_patients(patient: Codes) -> float:
    """Kish's sample size: the number of patients if all have equally many images, else fewer."""
    return len(patient) / typical_images(patient)
