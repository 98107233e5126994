"""Which images are of a patient whom a model has seen, in this study or in the one that it comes from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.records import Records
from cxr.errors import CxrError
from cxr.files import read_json, write_json
from cxr.model.folder import Ancestor, ModelSpec
from cxr.stages.starting_models import starting_folders
from cxr.study import Study


def seen_by(study: Study, models: Sequence[ModelSpec | Ancestor], images: pd.DataFrame) -> pd.Series:
    """As far as the keys at hand can tell. One image marks its whole `group`."""
    keys, seen = keys_at_hand(study) if models else {}, pd.Series(False, images.index)
    for model in (model for model in models if model.key_id in keys):
        key, patient = keys[model.key_id], images["patient"]
        # Only a study with several issuers writes them after the id. The model's may have had one, or several.
        spellings = [patient, patient.str.replace(r"@.*", "", regex=True)]
        if model.key_id != StudyKey(study.key).id:
            issuers = Records.read(study.raw).issuers
            spellings += [
                patient.mask(patient != "", patient + f"@{issuer}") for issuer in issuers if len(issuers) == 1
            ]
            spellings = spellings if study.settings.data.starting_model_shares_patient_ids else [patient.str[:0]]
        seen |= key.recognises(images.assign(patient=spellings[0]), model.seen)
        for other in spellings[1:]:
            by_id = key.recognises(other[other != patient].to_frame("patient"), model.seen)
            seen |= by_id.reindex(images.index, fill_value=False)
    return seen.groupby(images["group"]).transform("any")


def gaps_in_the_check(study: Study, ancestors: list[Ancestor]) -> dict[str, str]:
    """For each of these models whose patients `seen_by` may miss, by name: a sentence that says why."""
    keys, gaps = keys_at_hand(study), {}
    for ancestor in ancestors:
        if ancestor.key_id not in keys:
            cause = "its study's key is not at hand"
        elif ancestor.key_id != StudyKey(study.key).id and not study.settings.data.starting_model_shares_patient_ids:
            cause = "data.starting_model_shares_patient_ids says that ids cannot be compared"
        else:
            continue
        gaps[ancestor.name] = (
            f"The starting model {ancestor.name} may have seen some of these patients, which would flatter every "
            f"figure. That was not fully checked, because {cause}."
        )
    return gaps


def keys_at_hand(study: Study) -> dict[str, StudyKey]:
    """By id: the study's own, and those of the studies that its models come from. None is ever copied."""
    keys = []
    for root in (study.root, *_earlier_studies(study)):
        with suppress(CxrError, OSError):
            keys.append(StudyKey(Study(root).key))
    return {key.id: key for key in keys}


def remember_earlier_studies(study: Study) -> None:
    """A champion must still be checked when `params.yaml` no longer names the model that it started from."""
    if (roots := _earlier_studies(study)) != _remembered(study):
        write_json(study.earlier_studies, list(map(str, roots)))


def _earlier_studies(study: Study) -> list[Path]:
    roots = set(_remembered(study))
    for folder in starting_folders(study):
        with suppress(CxrError, OSError):
            earlier = Study.around(folder)
            roots |= {earlier.root, *_remembered(earlier)}
    return sorted(roots - {study.home})


def _remembered(study: Study) -> list[Path]:
    return list(map(Path, read_json(study.earlier_studies))) if study.earlier_studies.is_file() else []
