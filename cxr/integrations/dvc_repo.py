"""Running DVC on a study."""

import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from filelock import FileLock

from cxr.errors import CxrError
from cxr.files import write_text
from cxr.integrations.dvc_files import stage_inputs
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
    stages = stage_inputs(study)
    return {name if name in stages else DATA for name in status if not name.endswith(":code")}


def require_data(changes: set[str]) -> None:
    if DATA in changes:
        raise CxrError(
            "data/ is not the version that DVC has on record. Fetch it with `dvc pull`, or restore it with "
            f"`dvc checkout`. If you changed it on purpose, record it: dvc add {RAW}"
        )


def cache_and_remotes(study: Study) -> tuple[Path, dict[str, str]]:
    with opened(study) as repo:
        remotes = {name: str(remote["url"]) for name, remote in repo.config["remote"].items()}
        return Path(repo.cache.local.path), remotes
