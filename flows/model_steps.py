"""The steps of a retraining that need the registry."""

from contextlib import suppress
from typing import Any

import httpx
from cxr.flows.deployments import review_artifact_key
from cxr.flows.names import rename_run
from cxr.flows.notices import announce_watch, untold
from cxr.flows.privacy import NOT_PROMOTED
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import State
from prefect.states import Completed

from cxr.errors import CxrError, NewerFormat
from cxr.monitoring.arrivals import watch_arrivals
from cxr.process.progress import logger
from cxr.promotion.decision_log import DecisionLog
from cxr.promotion.decisions import approve_if_due
from cxr.promotion.outcome import Outcome, remember_outcome
from cxr.promotion.register_candidate import register_candidate
from cxr.promotion.review import review_version
from cxr.promotion.review_record import Reviewed
from cxr.reports.figures import markdown_summary, synthetic_note, verdict_sentence
from cxr.services.mlflow.answer_cache import store_state
from cxr.services.mlflow.registry import Registry
from cxr.study import Study


def monitor(study: Study) -> str:
    """The champion's score on the new batch, before anything learns from it. Whatever it finds, the run goes on."""
    try:
        monitored = watch_arrivals(study)
    except NewerFormat:
        raise
    except CxrError as error:
        logger.warning(f"the champion was not scored on the new images: {error}")
        return "NotScored"
    if monitored:
        watch, page = monitored.watch, monitored.page
        announce_watch(study, watch)
        logger.info(f"[monitor] The champion on {watch.images:,} new images: {watch.sentence} {page}")
    return monitored.watch.result.title().replace(" ", "") if monitored else "NothingNew"


def register(study: Study) -> int:
    logger.info("[register]")
    with Registry.of(study) as registry:
        return register_candidate(study, registry)


def review(study: Study, version: int) -> Reviewed:
    logger.info("[review]")
    with Registry.of(study) as registry:
        reviewed = review_version(study, registry, DecisionLog(registry), version)
    review = reviewed.review
    summary = markdown_summary(review.judgement, version, review.synthetic, review.cautions)
    with suppress(httpx.HTTPError):  # only a copy, which must not hold up the promotion
        create_markdown_artifact(summary, key=review_artifact_key(study))
    return reviewed


def promote(study: Study, reviewed: Reviewed) -> Outcome:
    with Registry.of(study) as registry:
        log = DecisionLog(registry)
        if promotion := approve_if_due(study, registry, log, reviewed.review):
            untold(study, promotion).touch()
        return Outcome(reviewed=reviewed, decision=log.last_on(reviewed.review.version), champion=log.champion)


def verdict_of(reviewed: Reviewed) -> str:
    return f"Gate{reviewed.review.judgement.verdict.title()}"


def state_of(outcome: Outcome) -> str:
    if outcome.champion == outcome.reviewed.review.version:
        return "Champion"
    return NOT_PROMOTED if outcome.decision or outcome.reviewed.review.judgement.verdict != "pass" else "AwaitsDecision"


def final_state(study: Study, outcome: Outcome) -> State[Any]:
    review = outcome.reviewed.review
    verdict = f"{review.judgement.verdict}{synthetic_note(review.synthetic)}"
    with suppress(httpx.HTTPError):
        rename_run(f"{study.model_name} version {review.version}: {verdict}")
    champion = f"version {outcome.champion}" if outcome.champion else "none"
    message = f"Verdict: {verdict}. {verdict_sentence(review.judgement)} Champion: {champion}."
    return Completed(name=state_of(outcome), message=message, data=outcome)


def remember(study: Study, reviewed: Reviewed) -> None:
    """The log is read after the store's state, since a rollback waits for no run."""
    if state := store_state(study):
        with Registry.of(study) as registry:
            log, version = DecisionLog(registry), reviewed.review.version
        if log.champion in (version, reviewed.review.basis.champion):
            remember_outcome(
                study, state, Outcome(reviewed=reviewed, decision=log.last_on(version), champion=log.champion)
            )
