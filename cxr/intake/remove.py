"""Withdrawing a patient for good."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cxr.data.description import describe_images, patients_of, patients_of_rows
from cxr.data.feature_store import erase_features
from cxr.data.identity import StudyKey, comparable, without_padding
from cxr.data.images import READER_VERSION
from cxr.data.pixel_store import PixelStore
from cxr.data.records import Records
from cxr.data.withdrawn import bars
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
    similar_ids: list[str]  # that differ only in leading zeros or in their issuer, and stay
    versions: list[int]
    remotes: dict[str, str]


def remove_patient(study: Study, patient: str, reason: str) -> Withdrawal:
    if not (patient.strip() and reason.strip()):
        raise CxrError("--patient and --reason each need a value.")

    with new_data_version(study, undoable=False):
        records, key, store = Records.read(study.raw), StudyKey(study.key), PixelStore(study.pixel_cache)
        images = describe_images(records, study.settings)
        theirs = _images_of(patient, images)
        patient = next(iter(theirs["patient_id"]), patient)
        issuer = max(theirs["issuer"], default="")

        def are_theirs(rows: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
            issued_alike = rows["issuer"].map(comparable).isin(["", comparable(issuer)]) | (not issuer)
            return rows[(ids.map(comparable) == comparable(patient)) & issued_alike]

        their_rows = are_theirs(records.unmatched, patients_of_rows(records.unmatched, study.settings.data))
        if theirs.empty and their_rows.empty:
            raise CxrError(f"The study has no patient {patient!r}. Give the id as it stands in outputs/manifest.csv.")
        skipped = records.catalog.drop(images.index)

        decoded = store.decode({sha256: study.root / path for sha256, path in images[["sha256", "path"]].to_numpy()})
        images["picture"] = [decoded[sha256].picture for sha256 in images["sha256"]]
        theirs = images.loc[theirs.index]
        going = images[images.index.isin(theirs.index) | images["picture"].isin(set(theirs["picture"]) - {""})]
        staying = images.drop(going.index)
        # An empty file is the same for everyone, so only readable content identifies them.
        readable = going.assign(patient="", sha256=going["sha256"].where(going["picture"] != "", ""))
        fingerprints = sorted({*key.fingerprints(readable), *bars(key, patient, issuer)})
        versions = _versions_that_saw(study, {*fingerprints, *key.fingerprints(theirs.assign(sha256=""))})
        cache, remotes = dvc_repo.cache_and_remotes(study)

        content = going[~going["sha256"].isin(staying["sha256"])]
        paths = [*going["path"], *are_theirs(skipped, patients_of(skipped, study.settings.data))["path"]]
        md5s = {file_digest(study.root / path, "md5") for path in content["path"]}
        Traces(patient, paths, md5s, study.settings.data).erase(cache, study.outputs)
        for reader in range(1, READER_VERSION + 1):
            PixelStore(study.pixel_cache, reader).erase(content["sha256"])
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
    similar_ids = sorted(
        set(staying.loc[staying["patient_id"].map(without_padding) == without_padding(patient), "patient"])
    )
    return Withdrawal(len(going), other_ids, similar_ids, versions, remotes)


def _images_of(patient: str, images: pd.DataFrame) -> pd.DataFrame:
    """By the patient's name in the manifest, or by the id alone if only one issuer gave it."""
    names = images["patient"].map(comparable)
    theirs = images[(names == comparable(patient)) | (images["patient_id"].map(comparable) == comparable(patient))]
    if names[theirs.index].nunique() > 1:
        choices = " or ".join(map(repr, sorted(set(theirs["patient"]))))
        raise CxrError(f"More than one issuer gave the id {patient!r}, and nothing was removed. Name {choices}.")
    return theirs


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
