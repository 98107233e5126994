"""Running one stage through DVC, and telling a stage that refused from one that met a passing fault."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil

from cxr.errors import CxrError, PassingFault
from cxr.files import file_digest, replacing, write_text
from cxr.process.end_with_parent import before_exec, end_when
from cxr.process.environment import with_own_commands
from cxr.process.progress import logger
from cxr.services.dvc.files import locked_files, locked_stages
from cxr.services.dvc.repo import opened_at_once
from cxr.services.dvc.stores import cache_of
from cxr.study import Study, artifacts

STANDARD_ERROR = 2
_RUN = "CXR_RUN_PID"
Shortcuts = Mapping[str, Callable[[], None]]


def reproduce(study: Study, stage: str, shortcuts: Shortcuts) -> bool:
    """Whether the stage ran. `shortcuts` maps commands to functions that do the same in this process."""
    if (ran := _repro(study, stage, shortcuts)) or not _drop_damaged_copies(study, stage):
        return ran
    logger.warning(f"DVC's cached result of {stage} was damaged, so the stage runs again.")
    return _repro(study, stage, shortcuts, force=True)


def mend_lock(study: Study) -> None:
    """DVC rewrites `dvc.lock` in place, so a kill or a full disk at that moment leaves it torn."""
    spare = study.spare_lock
    if spare.is_file():
        with suppress(CxrError, AttributeError, TypeError):
            if locked_stages(study.root / "dvc.lock") >= locked_stages(spare):
                spare.unlink()
                return
        spare.replace(study.root / "dvc.lock")


@contextmanager
def as_stage(study: Study) -> Iterator[None]:
    """A stage that has its own process leaves its outcome in a file, since a shell's exit status does not tell it."""
    if "DVC_ROOT" in os.environ:
        _end_with_dvc()
    write_text(study.stage_outcome, "started")
    try:
        yield
    except Exception as error:
        is_final = isinstance(error, CxrError) and not isinstance(error, PassingFault)
        with suppress(OSError):
            write_text(study.stage_outcome, "refused" if is_final else "failed")
        raise


def _repro(study: Study, stage: str, shortcuts: Shortcuts, force: bool = False) -> bool:
    """Whether any of the stage's commands ran. DVC decides that, and deletes, restores and records the outputs."""
    from dvc.exceptions import ReproductionError
    from dvc.stage.run import _make_cmd

    ran = []

    def run_command(executable: str, command: str, **options: Any) -> None:
        ran.append(command)
        study.stage_outcome.unlink(missing_ok=True)
        if command in shortcuts:
            shortcuts[command]()
        else:
            _run_in_a_child(study, stage, _make_cmd(executable, command), options)

    if (study.root / "dvc.lock").is_file():
        with replacing(study.spare_lock) as draft:
            shutil.copyfile(study.root / "dvc.lock", draft)
    # DVC has no public way to run a command otherwise, and its own ignores Ctrl-C. Without that name it runs as usual.
    with opened_at_once(study) as repo, patch("dvc.stage.run._run", run_command, create=True):
        try:
            repo.reproduce(stage, single_item=True, force=force)
        except ReproductionError as error:
            if isinstance(error.__cause__, MemoryError | BrokenExecutor):
                raise PassingFault(f"The {stage} stage ran out of memory, or a process of it was killed.") from error
            raise error.__cause__ or error from None
        finally:
            mend_lock(study)
    return bool(ran)


def _run_in_a_child(study: Study, stage: str, command: list[str], options: dict[str, Any]) -> None:
    options["env"] |= {"PATH": with_own_commands()["PATH"], _RUN: str(os.getpid())}
    if subprocess.call(command, stdout=STANDARD_ERROR, preexec_fn=before_exec, **options):
        outcome = study.stage_outcome.read_text() if study.stage_outcome.is_file() else None
        if outcome == "refused":
            raise CxrError(f"The {stage} stage stopped, for the cause given above. Mend that, then: cxr run")
        unless = ". If none is given, it was killed, perhaps for want of memory" * (outcome == "started")
        raise PassingFault(f"The {stage} stage stopped, for the cause given above{unless}. To go on: cxr run")


def _drop_damaged_copies(study: Study, stage: str) -> bool:
    """DVC restores a result from its cache without reading it. A sound file's hash is a name in that cache."""
    cache, uncached = cache_of(study), [artifact.at(study) for artifact in artifacts.copied_to("git")]
    outputs = [study.root / path for path in locked_files(study, stage, "outs")]
    files = [file for output in outputs for file in (output, *output.rglob("*")) if file.is_file()]
    hashes = {file: file_digest(file, "md5") for file in files if file not in uncached}
    sizes = {file.stat().st_size for file, md5 in hashes.items() if not cache.path(md5).is_file()}
    suspects = [copy for copy in cache.folder.glob("*/*") if copy.stat().st_size in sizes] if sizes else []
    damaged = [copy for copy in suspects if file_digest(copy, "md5") != copy.parent.name + copy.stem]
    for copy in damaged:
        copy.unlink()
    return bool(damaged)


def _end_with_dvc() -> None:
    """DVC starts a stage through a shell, which may stay between them."""
    try:
        starters = [psutil.Process(os.getppid()), psutil.Process(int(os.environ.get(_RUN, os.getppid())))]
        if str(os.getppid()) != os.environ.get(_RUN) and "-c" in starters[0].cmdline()[1:4]:
            starters.append(psutil.Process(starters[0].ppid()))
    except psutil.NoSuchProcess:
        os._exit(1)

    def is_orphan() -> bool:
        with suppress(psutil.NoSuchProcess):
            return any(not starter.is_running() or starter.status() == psutil.STATUS_ZOMBIE for starter in starters)
        return True

    end_when(is_orphan)
