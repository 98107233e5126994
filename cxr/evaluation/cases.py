"""The columns of a cases frame as arrays."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.intp]
ACQUISITION = ["site", "scanner", "view"]


@dataclass(frozen=True)
class Cases:
    """One entry an image, or after `by_patient` one an examination. The codes number their kinds from 0."""

    positive: Flags
    patient: Codes
    examination: Codes
    follow_up: Flags  # known to be later than another of its patient's in the same class
    stratum: Codes  # the AUC compares only cases of one stratum
    weight: Floats
    score: Floats
    called: Flags
    refused: Flags
    scored: Flags

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        frame = frame if len(frame) else pd.DataFrame(columns=["label", "group", "score", "predicted"])
        label, score, predicted = (
            frame[column].to_numpy(dtype=np.float64, na_value=np.nan) for column in ("label", "score", "predicted")
        )
        if not ((label == 0) | (label == 1)).all():
            raise ValueError("every label must be 0 or 1")
        patient = pd.factorize(frame["group"], use_na_sentinel=False)[0]
        member = 2 * patient + (label == 1)
        return cls(
            positive=label == 1,
            patient=patient,
            examination=_examinations(frame, member),
            follow_up=_follow_ups(frame, member),
            stratum=np.zeros(len(frame), np.intp),
            weight=np.ones(len(frame)),
            score=score,
            called=predicted == 1,
            refused=_text(frame, "refusal") != "",
            scored=np.isfinite(score) & np.isfinite(predicted),
        )

    def __len__(self) -> int:
        return len(self.positive)

    def __getitem__(self, rows: Flags | Codes) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def by_patient(self) -> Self:
        """An examination is positive if any of its views is. Each patient weighs 1 in each class that they have."""
        _, first, position = np.unique(self.examination, return_index=True, return_inverse=True)
        exams, score = self[first], np.full(len(first), -np.inf)
        np.fmax.at(score, position, self.score)
        called, refused, unscored = (
            np.bincount(position, flags, len(first)) > 0
            for flags in (self.called & ~self.refused, self.refused, ~self.scored)
        )
        member = 2 * exams.patient + exams.positive
        weight = 1 / np.bincount(member)[member]
        return replace(exams, weight=weight, score=score, called=called, refused=refused & ~called, scored=~unscored)

    def within_strata(self) -> Self:
        """Strata that lack a class go. The others weigh by how much they can tell, as in van Elteren's test."""
        strata = self.stratum
        totals = np.array([np.bincount(strata, self.weight * (self.positive == side)) for side in (False, True)])
        worth = totals.prod(axis=0) / np.maximum(totals.sum(axis=0), 1e-12)
        weight = self.weight * worth[strata] / totals[self.positive.astype(int), strata]
        return replace(self, weight=weight)[weight > 0]

    @property
    def correct(self) -> Flags:
        """A refusal is wrong in both classes, so refusing can raise no figure."""
        return np.asarray((self.called == self.positive) & ~self.refused)

    @property
    def flagged(self) -> Flags:
        return np.asarray(self.correct == self.positive)

    @property
    def unscored(self) -> int:
        return int((~self.scored).sum())

    @property
    def patients_by_class(self) -> tuple[int, int]:
        """Positive, then negative."""
        return count_patients(self.patient[self.positive]), count_patients(self.patient[~self.positive])

    @property
    def has_both_classes(self) -> bool:
        return bool(self.positive.any() and not self.positive.all())


def acquisitions(frame: pd.DataFrame) -> Codes:
    """One code for each combination of site, scanner and view."""
    codes = np.zeros(len(frame), np.intp)
    for column in frame.columns.intersection(ACQUISITION):
        codes = _joint(codes, pd.factorize(frame[column], use_na_sentinel=False)[0])
    return codes


def _follow_ups(frame: pd.DataFrame, member: Codes) -> Flags:
    dates = _text(frame, "date")
    order = np.where(dates != "", np.unique(dates, return_inverse=True)[1], np.nan)
    earliest = np.full(member.max(initial=0) + 1, np.inf)
    np.fmin.at(earliest, member, order)
    return np.asarray(order > earliest[member])


def _examinations(frame: pd.DataFrame, member: Codes) -> Codes:
    """A patient's images are one examination if they share its UID, or else a day on which each has its own view."""
    uid, date, view = (_text(frame, column) for column in ("exam", "date", "view"))
    visit = _joint(member, np.unique(np.where(uid != "", uid, date), return_inverse=True)[1])
    same_view = _joint(visit, np.unique(view, return_inverse=True)[1])
    repeats_a_view = np.bincount(visit, np.bincount(same_view)[same_view] > 1)[visit] > 0
    together = (uid != "") | ((np.strings.str_len(date) == len("2024-01-31")) & ~repeats_a_view)
    return np.where(together, visit, len(frame) + np.arange(len(frame)))


def _text(frame: pd.DataFrame, column: str) -> NDArray[np.str_]:
    return np.asarray(frame[column].fillna("") if column in frame else np.full(len(frame), ""), str)


def _joint(first: Codes, second: Codes) -> Codes:
    return np.asarray(pd.factorize(first * (second.max(initial=0) + 1) + second)[0])


def count_patients(patient: Codes) -> int:
    return int(np.count_nonzero(np.bincount(patient)))


def patient_totals(values: Floats | Flags, patient: Codes) -> Floats:
    """Patients are independent and their images are not, so every variance is taken over these sums."""
    return np.asarray(np.bincount(patient, weights=values), dtype=np.float64)


def typical_images(patient: Codes) -> float:
    """How many images the patient of a random image has: the design effect if they all agree."""
    return len(patient) / effective_patients(patient)


def effective_patients(patient: Codes, weight: Floats | None = None) -> float:
    """Kish's sample size: the number of patients if all weigh the same, else fewer."""
    totals = np.bincount(patient, weight)
    return float(totals.sum() ** 2 / (totals @ totals))
