"""Withdrawing a patient for good. One write to the journal decides it, and the erasure follows from that."""

from dataclasses import dataclass, field

import pandas as pd

from cxr.cohort.description import describe_images, patients_of_rows
from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.patients import UNKNOWN_ISSUER, patient_identity, with_issuer
from cxr.cohort.records import Records
from cxr.cohort.withdrawn import Withdrawn, id_fingerprints, row_fingerprints
from cxr.errors import CxrError
from cxr.files import timestamp
from cxr.imaging.pixel_store import PixelStore
from cxr.imaging.reader import kind_of
from cxr.intake.changes import changing_data
from cxr.intake.withdrawal.erasure import erase_withdrawn
from cxr.intake.withdrawal.inbox_erasure import inbox_holders
from cxr.intake.withdrawal.stored_versions import stored_versions
from cxr.journal.entries import Journal
from cxr.journal.withdrawals import all_withdrawals, learn_withdrawals
from cxr.labels.spelling import comparable, without_padding
from cxr.model.folder import lineage
from cxr.services.dvc import repo as dvc_repo
from cxr.services.dvc.stores import cache_of
from cxr.services.mlflow.location import has_store
from cxr.services.mlflow.registry import Registry
from cxr.study import Study


@dataclass(frozen=True)
class Withdrawal:
    images: int
    versions: list[int]
    remotes: dict[str, str]
    other_ids: list[str] = field(default_factory=list)  # under which copies of the patient's pictures were filed
    similar_ids: list[str] = field(default_factory=list)  # that differ only in leading zeros or the issuer, and stay
    was_withdrawn: bool = False


def remove_patient(study: Study, patient: str, reason: str) -> Withdrawal:
    if not (patient.strip() and reason.strip()):
        raise CxrError("--patient and --reason each need a value.")
    with changing_data(study):
        journal, key, records = Journal(study), StudyKey(study.key), Records.read(study.raw)
        images, remotes = _every_image(study, records), dvc_repo.remotes(study)
        theirs, names = _images_of(patient, images)
        owners = patients_of_rows(records.unmatched, study.settings.data)
        by_id = Withdrawn(id_fingerprints(key, names), study.key, staying=[*images["patient_id"], *owners])
        rows = records.unmatched[by_id.patients(owners, records.unmatched["issuer"])]
        seen = {key.fingerprint(patient_identity(name)) for name in (patient, *theirs["patient"])}
        if theirs.empty and rows.empty and not inbox_holders(study, by_id):
            earlier = set(all_withdrawals(study, journal)["fingerprint"])
            if earlier.isdisjoint(id_fingerprints(key, [patient, with_issuer(patient, "")])):
                fetch = " If only an earlier version has them, first: dvc fetch --all-commits" * bool(remotes)
                raise CxrError(f"The study has no patient {patient!r}. Give the id as in outputs/manifest.csv.{fetch}")
            return Withdrawal(0, _versions_that_saw(study, seen), remotes, was_withdrawn=True)

        compared = pd.concat([theirs, images.query("is_current")])
        decoded = PixelStore(study.pixel_cache).decode(dict(compared[["sha256", "file"]].to_numpy()))
        images["picture"] = [decoded[sha256].picture if sha256 in decoded else "" for sha256 in images["sha256"]]
        theirs = images.loc[theirs.index]
        copies = images[images["picture"].isin(set(theirs["picture"]) - {""})].drop(theirs.index, errors="ignore")
        going = pd.concat([theirs, copies.assign(exam="")])
        # An empty file or an error page is the same for everyone, so it identifies nobody.
        is_image = [kind_of(file) is not None for file in going["file"]]
        pictures = key.fingerprints(going.assign(patient="", sha256=going["sha256"].where(is_image, "")))
        fingerprints = {*pictures, *id_fingerprints(key, names), *row_fingerprints(key, going, rows["key"])}
        entries = pd.DataFrame({"fingerprint": sorted(fingerprints), "recorded": timestamp(), "reason": reason.strip()})
        learn_withdrawals(journal, entries)
        erase_withdrawn(study)

    staying = images.drop(going.index).query("is_current")
    identifier = without_padding(names[0].partition("@")[0])
    return Withdrawal(
        int(going["is_current"].sum()),
        _versions_that_saw(study, seen.union(pictures)),
        remotes,
        other_ids=sorted(set(copies.query("is_current")["patient"]) - {""}),
        similar_ids=sorted(set(staying.loc[staying["patient_id"].map(without_padding) == identifier, "patient"])),
    )


def _every_image(study: Study, records: Records) -> pd.DataFrame:
    """Those of the data, and then those that only its earlier versions in the cache have. Each has its `file`."""
    current, cache = describe_images(records, study.settings), cache_of(study)
    frames = [current.assign(file=[study.root / path for path in current["path"]], is_current=True)]
    names = cache.names()
    for version in stored_versions(study, cache, names, names):
        if version.is_ours and version.records and not set(version.records.images["sha256"]) <= set(current["sha256"]):
            former = describe_images(version.records, study.settings)
            former["file"] = [cache.path(version.object_of(path)) for path in former["path"]]
            is_there = former["file"].map(lambda file: file.is_file())
            frames.append(former[is_there & ~former["sha256"].isin(current["sha256"])].assign(is_current=False))
    return pd.concat(frames, ignore_index=True)


def _images_of(patient: str, images: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """By `ID@ISSUER`, or by the id alone if only one issuer gave it. Also returns the names that are to be barred."""
    identifier, _, issuer = comparable(patient).rpartition("@")
    ids, issuers = images["patient_id"].map(comparable), images["issuer"].map(comparable)
    if not identifier or (ids == comparable(patient)).any():
        identifier, issuer = comparable(patient), ""
    stated = set(issuers[ids == identifier]) - {""}
    if len(stated) > 1 and not issuer:
        choices = " or ".join(map(repr, sorted(set(images.loc[ids == identifier, "patient"]))))
        raise CxrError(f"More than one issuer gave the id {patient!r}, and nothing was removed. Name {choices}.")
    meant = {issuer} if issuer else stated
    sexes = set(images.loc[ids == identifier, "sex"]) - {""}
    if meant >= stated and not (stated and len(sexes) > 1):  # with no sign of a namesake, one without issuer is theirs
        meant.add(UNKNOWN_ISSUER)
    theirs = images[(ids == identifier) & issuers.replace("", UNKNOWN_ISSUER).isin(meant)]
    return theirs, [with_issuer(identifier, name) for name in meant] if stated or issuer else [identifier]


def _versions_that_saw(study: Study, fingerprints: set[str]) -> list[int]:
    if not has_store(study):
        return []
    found = []
    with Registry.of(study) as registry:
        for version in registry.versions():
            with registry.folder(version) as folder:
                if any(fingerprints.intersection(model.seen) for model in lineage(folder)):
                    found.append(version)
    return found
