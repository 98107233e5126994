"""Erasing withdrawn patients from wherever they are, or have come back to.

It works from the journal alone, and can be cut short at any point and begun again. So the same code finishes a
withdrawal, repeats it after a checkout or a pull, and carries it out in a clone or on a remote.
"""

import shutil
from functools import partial
from pathlib import Path

import pandas as pd

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.records import FILES, Records, dicom_facts
from cxr.cohort.redaction import Redaction, listed_names, redact
from cxr.cohort.withdrawn import Withdrawn
from cxr.files import delete_with_empty_folders, read_json, replacing, value_digest, write_json
from cxr.imaging.pixel_store import PixelStore
from cxr.imaging.reader import kind_of
from cxr.intake.withdrawal.inbox_erasure import erase_from_inbox
from cxr.intake.withdrawal.stored_versions import StoredVersion, stored_versions, tables_of, write_version
from cxr.intake.withdrawal.traces import Traces, artifact_like, outputs_naming_patients
from cxr.journal.entries import Journal
from cxr.journal.splits import gather_ledgers, learn_ledger
from cxr.journal.withdrawals import all_withdrawals, learn_withdrawals
from cxr.process.progress import logger
from cxr.services.dvc import files as dvc_files
from cxr.services.dvc import repo as dvc_repo
from cxr.services.dvc.stores import LocalStore, Store, cache_of, object_name, remote_store
from cxr.study import Study, artifacts
from cxr.training.frozen.feature_store import keep_features


def erase_withdrawn(study: Study) -> None:
    """From the data, the outputs, the caches and the study's own inbox. The caller holds the study's lock."""
    journal, done = Journal(study), study.local / "erased"
    _finish_records(study)
    if all_withdrawals(study, journal).empty or not study.key.is_file():
        return
    cache, before = cache_of(study), read_json(done) if done.is_file() else {}
    for name, true_name in journal.facts("replaced"):
        cache.mend_replacement(name, true_name)
    if before == (now := _state(study, journal)):
        return
    is_new = before.get("journal") != now["journal"]
    if is_new or _has_come_back(study, journal, cache.names(since=done.stat().st_mtime)):
        done.unlink(missing_ok=True)
        shutil.rmtree(study.local / "purged", ignore_errors=True)  # a push from here may have brought them back
        _Erasure(study, journal, cache).in_the_study(is_new)
    write_json(done, _state(study, journal))


def purge_remote(study: Study, remote: str) -> int:
    """Returns the number of objects deleted."""
    journal = Journal(study)
    if all_withdrawals(study, journal).empty:
        return 0
    with remote_store(study, remote) as store:
        deleted = len(_Erasure(study, journal, store).in_the_store())
    if deleted:
        dvc_repo.forget_indexes(study)
    write_json(study.local / "purged" / value_digest(remote), remote)
    return deleted


def unpurged_remotes(study: Study) -> list[str]:
    """Those that this copy of the study has not purged since it last erased someone."""
    remotes = dvc_repo.remotes(study) if (study.local / "erased").is_file() else {}
    return [remote for remote in remotes if not (study.local / "purged" / value_digest(remote)).is_file()]


def _state(study: Study, journal: Journal) -> dict[str, str]:
    watched = [*cache_of(study).folder.glob("??"), *study.raw.glob("*.csv"), *study.raw.parent.glob("*.dvc")]
    return {
        "journal": value_digest([journal.entries("withdrawals"), journal.entries("erased")]),
        "files": value_digest(sorted((path.name, path.stat().st_mtime_ns) for path in watched)),
    }


def _has_come_back(study: Study, journal: Journal, fresh: set[str]) -> bool:
    """Looks only at the data and at the cache's `fresh` objects, so that a long history costs nothing."""
    cache, key, known = cache_of(study), StudyKey(study.key), journal.entries("withdrawals")
    fetched = [version.records for version in _versions(study, journal, cache, cache.names(), fresh) if version.is_ours]
    withdrawals, at_hand = all_withdrawals(study, journal), [Records.read(study.raw), *fetched]
    return bool(
        journal.entries("withdrawals") != known
        or {_mark(key, name) for name in fresh}.intersection(journal.facts("erased"))
        or cache.replacement_of(dvc_files.data_version(study))
        or any(redact(records, withdrawals, study.key, study.settings) for records in at_hand if records)
    )


def _versions(study: Study, journal: Journal, store: Store, names: set[str], among: set[str]) -> list[StoredVersion]:
    """The journal learns the withdrawals that they know of."""
    versions = list(stored_versions(study, store, names, among))
    for version in versions:
        if version.is_ours and version.records:
            learn_withdrawals(journal, version.records.withdrawn)
    return versions


def _mark(key: StudyKey, name: str) -> str:
    return key.fingerprint(f"object:{name}")


class _Erasure:
    def __init__(self, study: Study, journal: Journal, store: Store) -> None:
        self._study, self._journal, self._store, self._key = study, journal, store, StudyKey(study.key)
        gather_ledgers(study, journal, self._key)  # before any is deleted
        self._names = store.names()
        self._versions = _versions(study, journal, store, self._names, self._names)
        self._withdrawals = all_withdrawals(study, journal)

        records = Records.read(study.raw)
        redacted = partial(redact, withdrawals=self._withdrawals, key=study.key, settings=study.settings)
        self._current = redacted(records)
        self._redactions: list[tuple[StoredVersion, Redaction]] = []
        self._named: set[str] = set()  # the objects that a version which stays lists
        staying = listed_names(self._current.records if self._current else records)
        for version in self._versions:
            redaction = redacted(version.records) if version.is_ours and version.records else None
            if redaction:
                self._redactions.append((version, redaction))
            else:
                self._named.update(version.listing.values())
            if version.records:
                staying |= listed_names(redaction.records if redaction else version.records)
        redactions = [redaction for _, redaction in self._redactions] + ([self._current] if self._current else [])
        self._traces = Traces(redactions, staying) if redactions else None

    def in_the_study(self, is_new: bool) -> None:
        """`is_new` if some withdrawal has not been carried out here before."""
        study = self._study
        erased = {*self._journal.facts("erased")}
        found = [(artifact, file, file.read_bytes()) for artifact, file in outputs_naming_patients(study)]
        outputs = {
            file: self._mark(object_name(content))
            for artifact, file, content in found
            if self._mark(object_name(content)) in erased or self._holds(artifact, content)
        }
        self._journal.add("erased", outputs.values())
        for file in {*outputs, *study.outputs.rglob(".*.draft")}:
            file.unlink()
        if self._redactions:
            dvc_repo.forget_indexes(study)  # they hold the old listings, and would make a checkout fail
        if self._current:
            self._rewrite_data(self._current)
        deleted = self.in_the_store(self._unlisted_images() if is_new else set())
        if true_name := cache_of(study).replacement_of(dvc_files.data_version(study)):
            dvc_files.point_data_at(study, true_name)
        if is_new or outputs or deleted or self._current:
            logger.info("Erasing withdrawn patients from the data, the outputs and the caches")
            erased = {*self._journal.facts("erased")}
            dvc_files.unlock_stages(study, lambda name: self._mark(name) in erased)
            self._clear_caches()

    def in_the_store(self, also: set[str] | None = None) -> set[str]:
        """Notes what is to go before the listings that show it are replaced. Returns the objects deleted."""
        store, listed = self._store, {name for version in self._versions for name in version.listing.values()}
        going = set(also or ())
        for name in self._names - listed if self._traces else ():
            if (artifact := artifact_like(partial(store.read, name))) and self._holds(artifact, store.read(name)):
                going.add(name)
        for version, redaction in self._redactions:
            going |= {*map(version.object_of, redaction.images["path"]), *(version.listing[file] for file in FILES)}
        self._journal.add("erased", map(self._mark, going))
        for version, redaction in self._redactions:
            self._named.update(write_version(self._study, store, version, redaction.records).values())
        erased = {*self._journal.facts("erased")}
        deleted = {name for name in self._names - self._named if self._mark(name) in erased}
        store.delete(deleted)
        return deleted

    def _mark(self, name: str) -> str:
        return _mark(self._key, name)

    def _holds(self, artifact: artifacts.Artifact, content: bytes) -> bool:
        holds = bool(self._traces and self._traces.are_in(artifact, content))
        if holds and artifact is artifacts.LEDGER:
            learn_ledger(self._journal, self._key, content)
        return holds

    def _unlisted_images(self) -> set[str]:
        """DICOM files in the study's own cache whose listing is gone, as after a `dvc add` that was cut short."""
        cache = self._store
        if not (isinstance(cache, LocalStore) and cache.folder.is_relative_to(self._study.home)):
            return set()
        cache.delete_unfinished()
        unlisted = self._names - {name for version in self._versions for name in version.listing.values()}
        facts = {name: dicom_facts(cache.path(name)) for name in unlisted if kind_of(cache.path(name)) == "dicom"}
        owners = pd.DataFrame.from_dict(facts, orient="index").reindex(columns=["patient", "issuer"]).fillna("")
        withdrawn = Withdrawn(self._withdrawals["fingerprint"], self._study.key, staying=owners["patient"])
        return set(owners.index[withdrawn.patients(owners["patient"], owners["issuer"])])

    def _rewrite_data(self, redaction: Redaction) -> None:
        """The new tables are laid aside first, since half of them would no longer show who is to go."""
        study = self._study
        for path in redaction.images["path"]:
            delete_with_empty_folders(study.root / path, study.raw)
        draft = study.local / "unpacked-records"
        draft.mkdir(exist_ok=True)
        for file, content in tables_of(study, redaction.records).items():
            (draft / file).write_bytes(content)
        draft.rename(_redacted_records(study))
        _finish_records(study)

    def _clear_caches(self) -> None:
        study, pictures = self._study, set[str]()
        records = Records.read(study.raw)
        for store in PixelStore.every(study.pixel_cache):
            pictures |= store.keep_only(set(records.images["sha256"]))
        keep_features(study.feature_cache, pictures)
        for cache in (
            study.checkpoints,
            study.result_cache,
            artifacts.EVALUATIONS.at(study),
            artifacts.RECHECKS.at(study),
        ):
            shutil.rmtree(cache, ignore_errors=True)
        dvc_repo.forget_indexes(study)
        erase_from_inbox(study, records, self._withdrawals)


def _redacted_records(study: Study) -> Path:
    return study.local / f"redacted-{dvc_files.data_version(study)}"


def _finish_records(study: Study) -> None:
    for folder in study.local.glob("redacted-*"):
        for file in folder.iterdir() if folder == _redacted_records(study) and study.raw.is_dir() else ():
            with replacing(study.raw / file.name) as draft:
                shutil.copyfile(file, draft)
        shutil.rmtree(folder)
