"""Running DVC on a study."""

import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from configobj import ConfigObj
from filelock import FileLock

from cxr.errors import CxrError
from cxr.files import replacing, write_text
from cxr.services import git
from cxr.study import Study
from cxr.study.preset_files import template_text


@contextmanager
def opened(study: Study, **options: Any) -> Iterator[Any]:
    """For a short use. DVC gives up on its own lock after three seconds, so cxr's commands queue for it."""
    study.local.mkdir(exist_ok=True)
    with FileLock(study.local / "dvc-queue"), opened_at_once(study, **options) as repo:
        yield repo


@contextmanager
def opened_at_once(study: Study, **options: Any) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.WARNING)  # cxr says itself what is happening
    try:
        with chdir(study.root), redirect_stdout(sys.stderr), Repo(str(study.root), **options) as repo:
            repo.scm_context.quiet = True
            yield repo
    except DvcException as error:
        raise CxrError(f"DVC stopped: {error}") from error


def start_repository(study: Study) -> None:
    """Writes what `dvc init` would, whose own first run would report to its makers before any setting exists."""
    write_text(study.root / ".dvc/config", template_text("dvc-config.j2"))
    write_text(study.root / ".dvc/.gitignore", "/config.local\n/tmp\n/cache\n")
    write_text(study.root / ".dvcignore", ".cxr/\n__pycache__/\n.DS_Store\n")


def add(study: Study, path: Path) -> None:
    # git stages it, because a kill inside DVC's own staging would leave git's index locked.
    with opened(study, config={"core": {"autostage": False}}) as repo:
        repo.add(str(path.relative_to(study.root)))
    with suppress(CxrError):
        git.stage(study.root, f"{path}.dvc")


def remotes(study: Study) -> dict[str, str]:
    with opened(study) as repo:
        return {name: str(remote["url"]) for name, remote in repo.config["remote"].items()}


def set_local_option(study: Study, section: str, name: str, value: str | None) -> str | None:
    """In the settings that git does not carry. Returns the value before."""
    path = study.root / ".dvc/config.local"
    settings = ConfigObj(str(path), encoding="utf-8")
    before: str | None = settings.setdefault(section, {}).pop(name, None)
    if before != value:
        settings[section].update({name: value} if value else {})
        with replacing(path) as draft, draft.open("wb") as file:
            settings.write(file)
    return before


def keep_indexes_inside(study: Study) -> None:
    """They hold file names. DVC takes a relative folder from wherever it is started, so it is given the whole path."""
    folder = str(study.local / "dvc")
    # DVC fails on settings that are not ASCII, and expands a `$`. The relative folder of `.dvc/config` then holds.
    is_usable = folder.isascii() and "$" not in folder
    before = set_local_option(study, "core", "site_cache_dir", folder if is_usable else None)
    if before and before.endswith("/.cxr/dvc") and not Path(before).parent.with_name("params.yaml").exists():
        shutil.rmtree(before, ignore_errors=True)  # DVC made it again after the study had moved


def forget_indexes(study: Study) -> None:
    """DVC builds them again. Those in subfolders are from when it was started there."""
    for index in list(study.root.glob("**/.cxr/dvc/repo/*")):
        shutil.rmtree(index, ignore_errors=True)
