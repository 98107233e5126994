"""The retraining flow: each stage of `dvc.yaml` through DVC, then register, review, promote and push."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from cxr.flows.names import name_of_run
from cxr.flows.notices import announce_outcome, notify, report_crash, reporting_failure
from cxr.flows.privacy import step
from cxr.flows.schedule_record import record_run
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import deployment
from prefect.states import Completed

from cxr.files import read_json, write_json
from cxr.intake.inbox import take_inbox
from cxr.intake.recovery import recover
from cxr.intake.withdrawal.erasure import purge_remote
from cxr.journal.entries import TAGS
from cxr.process.end_with_parent import end_with
from cxr.process.progress import logger
from cxr.promotion.outcome import settings_and_results
from cxr.promotion.standing import ask_again
from cxr.services import git
from cxr.services.dvc import remotes as dvc_remotes
from cxr.services.dvc.files import committed_data_version, data_version
from cxr.services.dvc.pipeline import stages_until
from cxr.services.dvc.stores import cache_of
from cxr.stages.before_a_run import prepare
from cxr.stages.runner import reproduce_stage
from cxr.study import RAW, Study


@flow(
    name="cxr-retrain",
    flow_run_name=name_of_run,
    persist_result=False,
    log_prints=False,
    on_completion=[record_run],
    on_failure=[record_run],
    on_crashed=[report_crash, record_run],
)
def retrain(study_folder: str, until: str | None = None, unattended: bool = False) -> State[Any] | None:
    """Bring the study up to date, and review its model.

    Args:
        study_folder: The study. Leave it as it is.
        until: Stop after this stage, and register nothing.
        unattended: Wait for another run, take in new data, retry passing faults, and end early if nothing changed.
    """
    if deployment.id:
        end_with(os.getppid())
    study = Study(Path(study_folder))
    with reporting_failure(study, "retraining"), ExitStack() as held:
        step("start", lambda: _start(study, held, unattended))
        delays = study.settings.automation.retry_seconds if unattended else []
        if unattended:
            step("gather", lambda: _gather(study), delays)
            if data_version(study) is None:
                return Completed(name="Unchanged", message="The study has no images yet.")
        stale = step("plan", lambda: prepare(study), delays)
        finished = study.local / "finished.json"
        if unattended and not stale and finished.is_file() and read_json(finished) == settings_and_results(study):
            logger.info("Nothing has changed.")
            return Completed(name="Unchanged", message="No new data, settings or code.")
        finished.unlink(missing_ok=True)

        for stage in stages_until(study, until):
            if stage == "train":
                from cxr.flows.model_steps import monitor  # a run that stops sooner need not import MLflow

                step("monitor", partial(monitor, study), state=lambda result: result)
            step(
                stage,
                partial(_run_stage, study, stage, stage in stale, unattended),
                delays,
                lambda ran: "Completed" if ran else "UpToDate",
            )
        if until:
            return None
        from cxr.flows import model_steps

        version = step("register", lambda: model_steps.register(study), delays)
        reviewed = step("review", lambda: model_steps.review(study, version), delays, model_steps.verdict_of)
        outcome = step("promote", lambda: model_steps.promote(study, reviewed), delays, model_steps.state_of)
        is_told = announce_outcome(study, reviewed.review, outcome.decision)
        if study.settings.automation.push or study.settings.automation.git_remote:
            step("push", lambda: _push(study), delays)
        if is_told:  # or else the next run tries again
            write_json(finished, settings_and_results(study))
            model_steps.remember(study, reviewed)
        ask_again(study)
        return model_steps.final_state(study, outcome)


def _start(study: Study, held: ExitStack, unattended: bool) -> None:
    held.enter_context(study.exclusively(wait=-1 if unattended else 1))
    study.read_settings_again()  # the wait may have been long
    recover(study)


def _gather(study: Study) -> None:
    if remote := study.settings.automation.git_remote:
        if cache_of(study).replacement_of(committed_data_version(study, "HEAD")) == data_version(study) is not None:
            git.discard_changes(study.root, f"{RAW}.dvc")  # only an erasure changed it, and git would stop at that
        git.pull(study.root, remote, TAGS)
        study.read_settings_again()
    if remote := study.settings.automation.pull:
        dvc_remotes.pull_data(study, remote)
    recover(study)  # either may have brought a withdrawal
    if trouble := take_inbox(study):
        counts = "; ".join(f"{what}: {count:,}" for what, count in trouble.items())
        notify(study, "the inbox needs a person", f"{counts.capitalize()}. The details are in the output of cxr.")


def _run_stage(study: Study, stage: str, may_be_stale: bool, unattended: bool) -> bool:
    """Whether it ran. DVC may find its result in the cache."""
    logger.info(f"[{stage}]{'' if may_be_stale else ' up to date'}")
    if not may_be_stale:
        return False
    study.require_room()
    ran = reproduce_stage(study, stage, may_share_process=not unattended)  # a retry needs this process to survive
    study.require_same_settings()
    return ran


def _push(study: Study) -> None:
    logger.info("[push]")
    if remote := study.settings.automation.push:
        dvc_remotes.transfer(study, "push", remote)
        purge_remote(study, remote)
    if remote := study.settings.automation.git_remote:
        git.push_tags(study.root, remote, f"{study.model_name}/", TAGS)
