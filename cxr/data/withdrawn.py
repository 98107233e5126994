"""Recognising withdrawn patients, of whom the study keeps only keyed fingerprints."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from cxr.data.identity import StudyKey, comparable, patient_identity
from cxr.data.patients import with_issuer
from cxr.data.pixel_store import decode_files
from cxr.data.records import Records


def bars(key: StudyKey, identifier: str, issuer: str) -> list[str]:
    """Fingerprints for the id as this issuer gives it, or as nobody is known to. Without an issuer, for all."""
    names = [with_issuer(identifier, issuer), with_issuer(identifier, "")] if issuer else [identifier]
    return [key.fingerprint(form(name)) for name in names for form in (_exact_id, patient_identity)]


def _exact_id(patient: str) -> str:
    return f"withdrawn:{comparable(patient)}"


class Withdrawn:
    def __init__(self, records: Records, key: Path, staying: Iterable[str]) -> None:
        """`staying` are the ids that the study has. `7` stands for a withdrawn `007` unless it is one of them."""
        self._barred = set(records.withdrawn["fingerprint"])
        self._key = StudyKey(key) if self._barred else None
        self._staying = {comparable(patient) for patient in staying}

    def patients(self, ids: pd.Series, issuers: pd.Series) -> pd.Series:
        return pd.Series([self._is_barred(*patient) for patient in zip(ids, issuers, strict=True)], ids.index, bool)

    def images(self, images: pd.DataFrame, files: list[Path]) -> pd.Series:
        """By patient, examination, file or picture."""
        by_patient = self.patients(images["patient_id"], images["issuer"])
        if self._key is None:
            return by_patient
        pictures = [facts.picture for facts, _ in decode_files(files)]
        return by_patient | self._key.recognises(images.assign(patient="", picture=pictures), self._barred)

    def _is_barred(self, identifier: str, issuer: str) -> bool:
        if self._key is None or not identifier:
            return False
        form = _exact_id if comparable(identifier) in self._staying else patient_identity
        names = identifier, with_issuer(identifier, issuer)
        return any(self._key.fingerprint(form(name)) in self._barred for name in names)
