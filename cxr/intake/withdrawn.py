"""Recognising withdrawn patients, of whom the study keeps only keyed fingerprints."""

from collections.abc import Iterable

import pandas as pd

from cxr.data.identity import StudyKey, comparable, without_padding
from cxr.data.pixel_store import decode_files
from cxr.data.records import Records
from cxr.study import Study


def withdrawn_patients(study: Study, records: Records, patients: pd.Series, staying: Iterable[str]) -> pd.Series:
    """`7` stands for a withdrawn `007`, unless the study has a patient `7` of its own."""
    if records.withdrawn.empty:
        return pd.Series(False, patients.index)
    key, barred, own = (
        StudyKey(study.key),
        set(records.withdrawn["fingerprint"]),
        {comparable(name) for name in staying},
    )
    found = [
        comparable(name) not in own and key.fingerprint(f"patient:{without_padding(name)}") in barred
        for name in patients
    ]
    return pd.Series(found, patients.index, bool)


def are_withdrawn(study: Study, records: Records, images: pd.DataFrame, staying: Iterable[str]) -> pd.Series:
    """By patient, examination, file or picture. `images` has `file`, where each can be read."""
    by_patient = withdrawn_patients(study, records, images["patient"], staying)
    if records.withdrawn.empty:
        return by_patient
    pictures = [facts.picture for facts, _ in decode_files(list(images["file"]))]
    return by_patient | StudyKey(study.key).recognises(
        images.assign(patient="", picture=pictures), records.withdrawn["fingerprint"]
    )
