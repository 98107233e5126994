"""Withdrawing a patient for good."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cxr.data.description import describe_images, patients_of, patients_of_rows
from cxr.data.feature_store import erase_features
from cxr.data.identity import StudyKey, comparable, patient_identity, without_padding
from cxr.data.pixel_store import PixelStore
from cxr.data.records import Records
from cxr.data.withdrawn import exact_id
from cxr.errors import CxrError
from cxr.files import file_digest, timestamp
from cxr.inference.model_folder import read_spec
from cxr.intake.changes import new_data_version
from cxr.intake.traces import Traces
from cxr.integrations import dvc_repo
from cxr.integrations.mlflow_store import has_store
from cxr.integrations.registry import Registry
from cxr.study import Study


@dataclass(frozen=True)
class Withdrawal:
    images: int
    other_ids: list[str]  # under which copies of the patient's pictures were filed
    similar_ids: list[str]  # that differ only in leading zeros, and stay
    versions: list[int]
    remotes: dict[str, str]


def remove_patient(study: Study, patient: str, reason: str) -> Withdrawal:
    if not (patient.strip() and reason.strip()):
        raise CxrError("--patient and --reason each need a value.")

    def is_theirs(patients: pd.Series) -> list[bool]:
        return [comparable(name) == comparable(patient) for name in patients]

    with new_data_version(study, undoable=False):
        records, key, store = Records.read(study.raw), StudyKey(study.key), PixelStore(study.pixel_cache)
        images = describe_images(records, study.settings)
        their_rows = records.unmatched.loc[is_theirs(patients_of_rows(records.unmatched, study.settings.data))]
        if not any(is_theirs(images["patient"])) and their_rows.empty:
            raise CxrError(f"The study has no patient {patient!r}. Give the id as it stands in outputs/manifest.csv.")
        skipped = records.catalog.drop(images.index)

        decoded = store.decode({sha256: study.root / path for sha256, path in images[["sha256", "path"]].to_numpy()})
        images["picture"] = [decoded[sha256].picture for sha256 in images["sha256"]]
        theirs = images.loc[is_theirs(images["patient"])]
        going = images[images.index.isin(theirs.index) | images["picture"].isin(set(theirs["picture"]) - {""})]
        staying = images.drop(going.index)
        fingerprints = _fingerprints(key, patient, going)
        versions = _versions_that_saw(study, set(fingerprints))
        cache, remotes = dvc_repo.cache_and_remotes(study)

        content = going[~going["sha256"].isin(staying["sha256"])]
        paths = [*going["path"], *skipped.loc[is_theirs(patients_of(skipped, study.settings.data)), "path"]]
        md5s = {file_digest(study.root / path, "md5") for path in content["path"]}
        Traces(patient, paths, md5s, study.settings.data).erase(cache, study.outputs)
        store.erase(content["sha256"])
        erase_features(study.feature_cache, set(going["picture"]))
        shutil.rmtree(study.checkpoints, ignore_errors=True)
        shutil.rmtree(study.local / "dvc", ignore_errors=True)  # DVC's index of file names, which it rebuilds

        records.forget(set(paths))
        records.unmatched = records.unmatched.drop(their_rows.index)
        entries = pd.DataFrame({"fingerprint": fingerprints, "recorded": timestamp(), "reason": reason.strip()})
        records.append("withdrawn", entries)
        records.write(study.raw)
        for path in going["path"]:
            _delete_with_empty_folders(study.root / path, study.raw)
    other_ids = sorted(set(going.drop(theirs.index)["patient"]) - {""})
    similar_ids = sorted({name for name in staying["patient"] if without_padding(name) == without_padding(patient)})
    return Withdrawal(len(going), other_ids, similar_ids, versions, remotes)


def _fingerprints(key: StudyKey, patient: str, images: pd.DataFrame) -> list[str]:
    # An empty file is the same for everyone, so only readable content identifies them.
    readable = images.assign(patient=patient, sha256=images["sha256"].where(images["picture"] != "", ""))
    ids = [exact_id(patient), patient_identity(patient)]
    return sorted({*key.fingerprints(readable), *map(key.fingerprint, ids)})


def _versions_that_saw(study: Study, fingerprints: set[str]) -> list[int]:
    if not has_store(study):
        return []
    found = []
    with Registry.of(study) as registry:
        for version in registry.versions():
            with registry.folder(version) as folder:
                if fingerprints.intersection(read_spec(folder).seen):
                    found.append(version)
    return found


def _delete_with_empty_folders(file: Path, top: Path) -> None:
    """A folder's name may be the patient's."""
    file.unlink()
    for folder in file.parents:
        if folder == top or any(folder.iterdir()):
            break
        folder.rmdir()
