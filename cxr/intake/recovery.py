"""What every command does first: mending what a kill, a checkout, a pull or a move has left."""

from cxr.errors import CxrError
from cxr.intake.file_permissions import keep_private
from cxr.intake.undo import undo_unfinished
from cxr.intake.withdrawal.erasure import erase_withdrawn
from cxr.process.progress import logger
from cxr.services import git
from cxr.services.dvc import repo as dvc_repo
from cxr.services.dvc.repro import mend_lock
from cxr.stages import code
from cxr.study import Study


def recover(study: Study) -> None:
    """The caller holds the study's lock."""
    undo_unfinished(study)  # first, since it may free the disk
    mend_lock(study)
    code.link_versions(study)  # DVC stops at a link into an installation that is gone
    if study.is_own_repository:
        keep_private(study)
        dvc_repo.keep_indexes_inside(study)
        if (study.home / ".git").exists():
            git.always_fetch_tags(study.home)
    erase_withdrawn(study)


def recover_if_idle(study: Study) -> None:
    """A command that holds the lock has done it already. A failure must not stand in the way of a rollback."""
    try:
        if not study.is_busy:
            with study.exclusively(wait=5):
                recover(study)
    except (CxrError, OSError) as error:
        logger.warning(f"{error}")


def checked_and_mended(study: Study) -> Study:
    """So that a bad setting is refused before any work."""
    _ = study.settings
    recover_if_idle(study)
    return study
