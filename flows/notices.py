"""Telling people, through the Prefect notification blocks that `automation.notify` names. No notice names a patient."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx
from cxr.flows.privacy import StepFailed
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.events import emit_event
from prefect.runtime import deployment
from prefect.utilities.asyncutils import run_coro_as_sync

from cxr.errors import CxrError
from cxr.files import read_json, write_json
from cxr.process.progress import logger
from cxr.promotion.decision_log import Decision
from cxr.promotion.review_record import Review
from cxr.reports.figures import synthetic_note, verdict_sentence
from cxr.study import Study

if TYPE_CHECKING:
    from cxr.monitoring.report import DriftReport

_last_loaded: dict[str, NotificationBlock] = {}


def notify(study: Study, subject: str, body: str) -> bool:
    """Whether all were reached. A notice that cannot be sent is no reason to stop a run."""
    name, blocks = _recipients(study)
    all_reached = True
    for slug in blocks:
        try:
            block = load_block(slug)
            with block.raise_on_failure():
                # Prefect's own blocks send at once; one from elsewhere may return a coroutine.
                if inspect.iscoroutine(sending := block.notify(body, f"{name}: {subject}")):
                    run_coro_as_sync(sending)
        except Exception as error:  # each service has errors of its own, and they may quote its secret address
            logger.warning(f"{slug} was not notified ({type(error).__name__}): {subject}")
            all_reached = False
    return all_reached


def announce_outcome(study: Study, review: Review, decision: Decision | None) -> bool:
    """Of a review that waits, or of a promotion that no person made. False if someone was not reached."""
    verdict = f"{review.judgement.verdict}{synthetic_note(review.synthetic)}"
    body = f"Verdict: {verdict}. {verdict_sentence(review.judgement)} See: cxr review {review.version}"
    if decision is None:
        return notify(study, f"version {review.version} waits for review", body)
    marker = untold(study, decision)
    if marker.is_file() and notify(study, f"version {review.version} is the new champion", body):
        marker.unlink()
    return not marker.is_file()


def untold(study: Study, promotion: Decision) -> Path:
    """This file stands from an automatic promotion until its notice has gone out."""
    return study.local / f"untold-{promotion.number}"


def announce_watch(study: Study, watch: "DriftReport") -> None:
    """As `cxr.monitor.drift`, `cxr.monitor.steady`, `cxr.monitor.not-shown` or `cxr.monitor.not-checked`."""
    resource = {"prefect.resource.id": f"cxr.model.{watch.model}", "prefect.resource.name": watch.model}
    emit_event(f"cxr.monitor.{watch.result.replace(' ', '-')}", resource, payload=watch.model_dump(mode="json"))
    if watch.result == "drift":
        notify(study, f"drift under version {watch.version}", f"{watch.sentence} The page is in MLflow.")


def check_recipients(study: Study) -> None:
    for slug in study.settings.automation.notify:
        try:
            load_block(slug)
        except CxrError as error:  # this server's UI may be where the user means to make it
            logger.warning(f"{error}")


def load_block(slug: str) -> NotificationBlock:
    """As last loaded if the server is gone, since that may be what there is to tell."""
    try:
        block = Block.load(slug)
    except ValueError:
        block = None
    except (httpx.HTTPError, RuntimeError):
        if slug not in _last_loaded:
            raise
        block = _last_loaded[slug]
    if not isinstance(block, NotificationBlock):
        raise CxrError(
            f"automation.notify names {slug}, and Prefect has no such notification block. Make it under Blocks."
        )
    _last_loaded[slug] = block
    return block


@contextmanager
def reporting_failure(study: Study, work: str) -> Iterator[None]:
    _recipients(study)
    try:
        yield
    except StepFailed as failure:
        if deployment.id:  # then no command is waiting to print it
            logger.error(f"{failure.cause}")
        notify(study, f"{work} failed", str(failure))
        raise


def report_crash(flow: Any, flow_run: Any, state: Any) -> None:
    """Prefect's runner calls this when the process of a deployment's run has died."""
    if flow_run.deployment_id:
        study = Study(Path(flow_run.parameters["study_folder"]))
        notify(study, "a run crashed", f"The process of {flow.name} was ended.")


def _recipients(study: Study) -> tuple[str, list[str]]:
    """As last read, if a broken `params.yaml` is itself the failure."""
    memory = study.local / "recipients.json"
    try:
        current = study.model_name, study.settings.automation.notify
    except (CxrError, OSError):
        name, blocks = read_json(memory) if memory.is_file() else ("", [])
        return name, blocks
    with suppress(OSError):  # or a full disk
        write_json(memory, current)
    return current
