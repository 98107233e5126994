"""The versions of the study's data that a DVC cache or remote holds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from cxr.cohort.records import FILES, Records
from cxr.journal.entries import Journal
from cxr.services.dvc.stores import Listing, Store, cache_of, object_name, read_listing, replace_listing
from cxr.study import RAW, Study


@dataclass(frozen=True)
class StoredVersion:
    name: str
    listing: Listing
    records: Records | None  # None for a folder that is no data version, or whose tables are not in the store
    is_ours: bool  # several studies may share a store, and number their patients alike

    def object_of(self, path: str) -> str:
        return self.listing.get(path.removeprefix(f"{RAW}/"), "")


def stored_versions(study: Study, store: Store, names: set[str], among: set[str]) -> Iterator[StoredVersion]:
    """One for each listing that is `among` these objects. `names` are all that the store has."""
    cache, own_files = cache_of(study), _files(Records.read(study.raw))
    for name in sorted(name for name in among if name.endswith(".dir")):
        with suppress(ValueError):  # DVC drops a damaged listing when it needs it
            listing = read_listing(store, name)
            records = _records(study, store, listing) if all(listing.get(file) in names for file in FILES) else None
            in_own_cache = cache.folder.is_relative_to(study.home) and cache.path(name).is_file()
            is_ours = records is not None and (in_own_cache or not own_files.isdisjoint(_files(records)))
            yield StoredVersion(name, listing, records, is_ours)


def write_version(study: Study, store: Store, version: StoredVersion, records: Records) -> Listing:
    """In place of that version. `records` may only have lost images."""
    kept = {path.removeprefix(f"{RAW}/") for path in records.images["path"]}
    assert version.records is not None
    lost = {path.removeprefix(f"{RAW}/") for path in version.records.images["path"]} - kept
    listing = {path: name for path, name in version.listing.items() if path not in lost}
    for file, content in tables_of(study, records).items():
        listing[file] = object_name(content)
        store.write(listing[file], content)
    Journal(study).add("replaced", [[version.name, replace_listing(store, version.name, listing)]])
    return listing


def tables_of(study: Study, records: Records) -> dict[str, bytes]:
    with TemporaryDirectory(dir=study.local, prefix="unpacked-") as scratch:
        records.write(Path(scratch))
        return {file: Path(scratch, file).read_bytes() for file in FILES}


def _records(study: Study, store: Store, listing: Listing) -> Records:
    cache = cache_of(study)
    with TemporaryDirectory(dir=study.local, prefix="unpacked-") as scratch:
        for file in FILES:
            Path(scratch, file).write_bytes(store.read(listing[file]))
        return Records.read(Path(scratch), lambda path: cache.path(listing.get(path, "")))


def _files(records: Records) -> set[tuple[str, ...]]:
    return set(map(tuple, records.images[["path", "sha256", "added"]].to_numpy()))
