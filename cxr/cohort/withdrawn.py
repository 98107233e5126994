"""Recognising withdrawn patients, of whom the study keeps only keyed fingerprints."""

from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

import pandas as pd

from cxr.cohort.description import patients_of_rows
from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.patients import patient_identity, with_issuer
from cxr.imaging.pixel_store import decode_files
from cxr.labels.spelling import comparable
from cxr.settings import DataSettings


def id_fingerprints(key: StudyKey, names: Iterable[str]) -> list[str]:
    """A name is an id, which then stands for every issuer's, or an id with its issuer."""
    return [key.fingerprint(form(name)) for name in names for form in (_exact_id, patient_identity)]


def row_fingerprints(key: StudyKey, images: pd.DataFrame, keys: Iterable[str]) -> list[str]:
    """For whatever a table could call these images, and for these keys of rows."""
    names = {*keys, *images[["accession", "study_uid", "instance_uid"]].to_numpy().ravel()}
    names |= {name for path in map(PureWindowsPath, images["source"]) for name in (path.name, path.stem)}
    return [key.fingerprint(_row(name)) for name in names if name]


def _exact_id(patient: str) -> str:
    return f"withdrawn:{comparable(patient)}"


def _row(key: str) -> str:
    return f"row:{comparable(key)}"


class Withdrawn:
    def __init__(self, fingerprints: Iterable[str], key: Path, staying: Iterable[str]) -> None:
        """`staying` are the ids that the study has. `7` stands for a withdrawn `007` unless it is one of them."""
        self._barred = set(fingerprints)
        self._key = StudyKey(key) if self._barred else None
        self._staying = {comparable(patient) for patient in staying}

    def patients(self, ids: pd.Series, issuers: pd.Series) -> pd.Series:
        return pd.Series([self._is_barred(*patient) for patient in zip(ids, issuers, strict=True)], ids.index, bool)

    def files(self, digests: pd.Series) -> pd.Series:
        return pd.Series([self._knows(f"file:{sha256}") for sha256 in digests], digests.index, bool)

    def images(self, images: pd.DataFrame, files: list[Path]) -> pd.Series:
        """By patient, examination, file or picture."""
        by_patient = self.patients(images["patient_id"], images["issuer"])
        if self._key is None:
            return by_patient
        pictures = [facts.picture for facts, _ in decode_files(files)]
        return by_patient | self._key.recognises(images.assign(patient="", picture=pictures), self._barred)

    def rows(self, unmatched: pd.DataFrame, settings: DataSettings) -> pd.Series:
        """Table rows that name no image: by their patient, or if they state none, by their key."""
        ids = patients_of_rows(unmatched, settings)
        by_key = [
            not patient and any(self._knows(_row(name)) for name in (key, PureWindowsPath(key).name))
            for patient, key in zip(ids, unmatched["key"], strict=True)
        ]
        return self.patients(ids, unmatched["issuer"]) | pd.Series(by_key, unmatched.index, bool)

    def _is_barred(self, identifier: str, issuer: str) -> bool:
        form = _exact_id if comparable(identifier) in self._staying else patient_identity
        names = identifier, with_issuer(identifier, issuer)
        return bool(identifier) and any(self._knows(form(name)) for name in names)

    def _knows(self, name: str) -> bool:
        return self._key is not None and self._key.fingerprint(name) in self._barred
