"""Who on this machine may enter a study. Its top folder is the barrier, whatever git and DVC make inside it."""

import grp
import os
import stat
from pathlib import Path

from cxr.errors import CxrError
from cxr.process.progress import logger
from cxr.services import git
from cxr.services.dvc import repo as dvc_repo
from cxr.study import PRIVATE, SHARED, Study


def keep_private(study: Study) -> None:
    """Closes a study that a clone, a copy or an earlier release left open. One marked by `share` keeps its group."""
    folder_mode = SHARED if study.is_shared else PRIVATE
    index = study.local / "dvc"  # DVC would make it writable by all
    (index / "repo").mkdir(parents=True, exist_ok=True)
    modes = dict.fromkeys([study.root, study.local, index, index / "repo"], folder_mode)
    for path, mode in (modes | {study.key: folder_mode & 0o660}).items():
        if path.exists() and path.stat().st_mode & 0o777 & ~mode:
            try:
                path.chmod(mode)
            except PermissionError:
                if path == study.root:
                    logger.warning(f"others can read this study. Its owner can close it: chmod o= {path}")


def share(study: Study, group: str | None) -> None:
    """With the members of this group, or with nobody."""
    if group is None:
        study.root.chmod(PRIVATE)
        return
    try:
        number = grp.getgrnam(group).gr_gid
    except KeyError as error:
        raise CxrError(f"This machine has no group {group!r}. See yours: groups") from error
    git.set_option(study.root, "core.sharedRepository", "0660")
    dvc_repo.set_local_option(study, "cache", "shared", "group")
    try:
        for path in (*study.root.rglob("*"), study.root):
            _open_to(path, number)
    except PermissionError as error:
        raise CxrError(f"{error}. Only the owner of its files can share a study, with a group of theirs.") from error


def _open_to(path: Path, group: int) -> None:
    facts = path.lstat()
    # DVC trusts an object in its cache only while that is read-only for all.
    if stat.S_ISLNK(facts.st_mode) or stat.S_IMODE(facts.st_mode) == 0o444:
        return
    owner = facts.st_mode & 0o700
    mode = owner | owner >> 3 | (stat.S_ISGID if path.is_dir() else 0)
    if (facts.st_gid, stat.S_IMODE(facts.st_mode)) != (group, mode):
        os.chown(path, -1, group)
        path.chmod(mode)
