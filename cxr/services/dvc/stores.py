"""DVC's cache and its remotes as stores of objects, each named after its MD5. A `.dir` object lists a folder."""

import hashlib
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cxr.errors import CxrError, PassingFault
from cxr.files import replacing
from cxr.services.dvc.files import cache_folder
from cxr.services.dvc.repo import opened
from cxr.study import Study

Listing = dict[str, str]  # each file's object, by its path in the folder


class LocalStore:
    """It needs no DVC, which is slow to import and cannot start on a full disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, name: str) -> Path:
        return self.folder / name[:2] / name[2:]

    def names(self, since: float = 0) -> set[str]:
        paths = self.folder.glob("??/[!.]*")
        return {path.parent.name + path.name for path in paths if not since or path.stat().st_ctime >= since}

    def read(self, name: str, size: int = -1) -> bytes:
        with self.path(name).open("rb") as file:
            return file.read(size)

    def write(self, name: str, content: bytes) -> None:
        with replacing(self.path(name)) as draft:
            draft.write_bytes(content)
            draft.chmod(0o444)  # as DVC marks an object that it need not check again

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            self.path(name).unlink(missing_ok=True)

    def delete_unfinished(self) -> None:
        for path in (*self.folder.glob("??/*.tmp"), *self.folder.glob("*.tmp")):
            path.unlink()

    def mend_replacement(self, name: str, true_name: str) -> None:
        """A pull brings only one of the two. And DVC deletes the misnamed one once a copy has changed its mode."""
        misnamed, true = self.path(name), self.path(true_name)
        if not true.is_file():
            if misnamed.is_file() and f"{object_name(self.read(name))}.dir" == true_name:
                self.write(true_name, self.read(name))
        elif not misnamed.is_file() or misnamed.stat().st_mode & 0o777 != 0o444:
            self.write(name, self.read(true_name))

    def replacement_of(self, name: str | None) -> str | None:
        """The true name of a listing that `replace_listing` has replaced."""
        if not (name and self.path(name).is_file()):
            return None
        true_name = f"{object_name(self.read(name))}.dir"
        return true_name if true_name != name and self.path(true_name).is_file() else None


class RemoteStore:
    def __init__(self, database: Any) -> None:
        self._database, self._files = database, database.fs

    def names(self) -> set[str]:
        return set(self._database.all())

    def read(self, name: str, size: int = -1) -> bytes:
        with self._files.open(self._database.oid_to_path(name), "rb") as file:
            return bytes(file.read(size))

    def write(self, name: str, content: bytes) -> None:
        self._files.upload_fobj(io.BytesIO(content), self._database.oid_to_path(name), size=len(content))

    def delete(self, names: Iterable[str]) -> None:
        if paths := [self._database.oid_to_path(name) for name in names]:
            self._files.remove(paths)


Store = LocalStore | RemoteStore


def cache_of(study: Study) -> LocalStore:
    return LocalStore(cache_folder(study))


@contextmanager
def remote_store(study: Study, remote: str) -> Iterator[Store]:
    with opened(study) as repo:
        if remote not in repo.config["remote"]:
            raise CxrError(f"DVC has no remote {remote!r}. See those that it has: dvc remote list")
        database = repo.cloud.get_remote_odb(remote, hash_name="md5")
        if database.fs.protocol == "local" and not Path(database.path).parent.parent.is_dir():
            raise PassingFault(f"The folder of the remote {remote} is not there. Mount it, then: cxr data purge")
        try:
            yield LocalStore(Path(database.path)) if database.fs.protocol == "local" else RemoteStore(database)
        except CxrError:
            raise
        except Exception as error:  # each kind of remote has errors of its own
            raise PassingFault(f"The remote {remote} failed: {error}. To go on: cxr data purge") from error


def object_name(content: bytes) -> str:
    return hashlib.md5(content).hexdigest()


def read_listing(store: Store, name: str) -> Listing:
    return {entry["relpath"]: entry["md5"] for entry in json.loads(store.read(name))}


def replace_listing(store: Store, name: str, listing: Listing) -> str:
    """Stores the listing under its true name, which it returns, and under `name` too.

    Old commits keep naming the old listing. If it were gone, `dvc checkout` would delete the whole folder, and if it
    stayed, `dvc pull` would fetch what it lists. This way both give the new content, and `dvc status` shows the change.
    """
    content = json.dumps([{"md5": listing[path], "relpath": path} for path in sorted(listing)]).encode()
    for target in (true_name := f"{object_name(content)}.dir", name):
        store.write(target, content)
    return true_name
