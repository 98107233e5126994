"""Running DVC on a study."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from configobj import ConfigObj
from filelock import FileLock

from cxr.errors import CxrError
from cxr.files import replacing, write_text
from cxr.integrations.dvc_files import CODE, cache_folder, data_version, stage_inputs
from cxr.presets.studies import DVC_CONFIG, DVCIGNORE
from cxr.study import RAW, Study

DATA = "data"  # stands in `changed` for the images and the key, which no stage makes


@contextmanager
def opened(study: Study, **options: Any) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    study.local.mkdir(exist_ok=True)
    # DVC gives up on its own lock after three seconds, so cxr's commands queue for it.
    queue = FileLock(study.local / "dvc-queue")
    try:
        with queue, chdir(study.root), redirect_stdout(sys.stderr), Repo(str(study.root), **options) as repo:
            yield repo
    except DvcException as error:
        raise CxrError(f"DVC stopped: {error}") from error


def start_repository(study: Study) -> None:
    """Writes what `dvc init` would, whose own first run would report to its makers before any setting exists."""
    write_text(study.root / ".dvc/config", DVC_CONFIG)
    write_text(study.root / ".dvc/.gitignore", "/config.local\n/tmp\n/cache\n")
    write_text(study.root / ".dvcignore", DVCIGNORE)


def add(study: Study, path: Path) -> None:
    with opened(study) as repo:
        repo.add(str(path.relative_to(study.root)))


def changed(study: Study) -> set[str]:
    """The stages whose own inputs or outputs differ from `dvc.lock`, and DATA if that differs from its version."""
    with opened(study) as repo:
        status = repo.status()
    stages = {CODE, *stage_inputs(study)}
    return {name if name in stages else DATA for name in status}


def require_data(study: Study, changes: set[str]) -> None:
    if DATA not in changes:
        return
    # A checkout that fails deletes the whole folder, so it is not advised before the version is in the cache.
    version = data_version(study) or ""
    is_cached = (cache_folder(study) / version[:2] / version[2:]).is_file()
    remedy = "Restore it with `dvc checkout`" if is_cached else "Get it with `dvc fetch && dvc checkout`"
    raise CxrError(
        f"data/ is not the version that DVC has on record. {remedy}, or in a new clone with `dvc pull`. "
        f"To keep it as it is, record it: dvc add {RAW}"
    )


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
    # DVC fails when it writes settings that are not ASCII. The relative folder of `.dvc/config` then holds.
    before = set_local_option(study, "core", "site_cache_dir", folder if folder.isascii() else None)
    if before and before.endswith("/.cxr/dvc") and not Path(before).parent.with_name("params.yaml").exists():
        shutil.rmtree(before, ignore_errors=True)  # DVC made it again after the study had moved


def forget_indexes(study: Study) -> None:
    """DVC builds them again. Those in subfolders are from when it was started there."""
    for index in list(study.root.glob("**/.cxr/dvc/repo/*")):
        shutil.rmtree(index, ignore_errors=True)
