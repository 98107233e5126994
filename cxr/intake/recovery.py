"""What every command does first: mending what a kill, a checkout, a pull or a move has left."""

import sys

from cxr.errors import CxrError
from cxr.intake.access import keep_private
from cxr.intake.erasure import erase_withdrawn
from cxr.intake.undo import undo_unfinished
from cxr.integrations import dvc_repo, git
from cxr.integrations.dvc_stages import mend_lock
from cxr.study import Study


def recover(study: Study) -> None:
    """The caller holds the study's lock."""
    undo_unfinished(study)  # first, since it may free the disk
    mend_lock(study)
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
        print(f"warning: {error}", file=sys.stderr)
