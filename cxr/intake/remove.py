"""Withdrawing a patient for good."""

import html
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cxr.data.identity import StudyKey, comparable
from cxr.data.manifest import describe_images
from cxr.data.pixel_store import PixelStore
from cxr.data.records import Records
from cxr.errors import CxrError
from cxr.files import file_digest, timestamp
from cxr.inference.model_folder import read_spec
from cxr.intake.changes import new_data_version
from cxr.integrations import dvc_repo
from cxr.integrations.mlflow_store import has_store
from cxr.integrations.registry import Registry
from cxr.study import Study


@dataclass(frozen=True)
class Withdrawal:
    images: int
    other_ids: list[str]  # under which copies of the patient's pictures were filed
    versions: list[int]
    remotes: dict[str, str]


def remove_patient(study: Study, patient: str, reason: str) -> Withdrawal:
    if not (patient.strip() and reason.strip()):
        raise CxrError("--patient and --reason each need a value.")
    with new_data_version(study):
        records, key, store = Records.read(study.raw), StudyKey(study.key), PixelStore(study.pixel_cache)
        images = describe_images(records, study.settings)
        is_theirs = images["patient"].map(comparable) == comparable(patient)
        their_rows = records.unmatched["patient"].map(comparable) == comparable(patient)
        if not (is_theirs.any() or their_rows.any()):
            raise CxrError(f"The study has no patient {patient!r}. Give the id as it stands in outputs/manifest.csv.")

        decoded = store.decode({sha256: study.root / path for sha256, path in images[["sha256", "path"]].to_numpy()})
        images["picture"] = [decoded[sha256].picture for sha256 in images["sha256"]]
        copies = images["picture"].isin(set(images.loc[is_theirs, "picture"]) - {""})
        going = images[is_theirs | copies]
        # An empty file is the same for everyone, so only readable content identifies them.
        traces = going.assign(patient=patient, sha256=going["sha256"].where(going["picture"] != "", ""))
        alone = pd.DataFrame([{"patient": patient, "exam": "", "picture": "", "sha256": ""}])
        fingerprints = key.fingerprints(pd.concat([alone, traces]))
        versions = _versions_that_saw(study, set(fingerprints))
        cache, remotes = dvc_repo.cache_and_remotes(study)

        staying = set(images.drop(going.index)["sha256"])
        content = going[~going["sha256"].isin(staying)]
        _erase_cached(cache, {file_digest(study.root / path, "md5") for path in content["path"]}, list(going["path"]))
        store.erase(content["sha256"])
        for output in study.outputs.rglob("*"):
            if output.is_file() and _mentions(output, list(going["path"])):
                output.unlink()

        records.forget(set(going["path"]))
        records.unmatched = records.unmatched[~their_rows]
        records.append(
            "withdrawn",
            pd.DataFrame({"fingerprint": fingerprints, "recorded": timestamp(), "reason": reason.strip()}),
        )
        records.write(study.raw)
        for path in going["path"]:
            _delete_with_empty_folders(study.root / path, study.raw)
    return Withdrawal(len(going), sorted(set(going.loc[~is_theirs[going.index], "patient"]) - {""}), versions, remotes)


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


def _erase_cached(cache: Path, md5s: set[str], paths: list[str]) -> None:
    """Their images, and every older table, page and listing that names one."""
    for cached in cache.glob("files/md5/*/*"):
        if cached.parent.name + cached.name in md5s or _mentions(cached, paths, md5s):
            cached.unlink()


def _mentions(file: Path, paths: list[str], md5s: frozenset[str] | set[str] = frozenset()) -> bool:
    with file.open("rb") as content:
        start = content.read(16)
        if not start.startswith((b"path,", b"[{", b"<!doctype html>")):
            return False
        text = (start + content.read()).decode(errors="replace")
    if start.startswith(b"<"):
        text = html.unescape(text)
    # Pages and DVC's listings leave off the leading data/raw/.
    names = [path.split("/", 2)[-1] for path in paths]
    return any(name in text for name in (*names, *(name.replace('"', '""') for name in names), *md5s))


def _delete_with_empty_folders(file: Path, top: Path) -> None:
    """A folder's name may be the patient's."""
    file.unlink()
    for folder in file.parents:
        if folder == top or any(folder.iterdir()):
            break
        folder.rmdir()
