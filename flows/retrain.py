"""The retraining flow: each stage of `dvc.yaml` through DVC, then register, review and promote."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cxr.flows.privacy import step
from prefect import flow
from prefect.artifacts import create_markdown_artifact

from cxr.errors import CxrError
from cxr.integrations import dvc_repo
from cxr.integrations.dvc_files import stages_until
from cxr.integrations.registry import Registry
from cxr.promotion.arrivals import arrivals
from cxr.promotion.decisions import approve_if_due
from cxr.promotion.log import Decision, DecisionLog
from cxr.promotion.register import register_candidate
from cxr.promotion.review import Reviewed, review_version
from cxr.reports.figures import markdown_summary
from cxr.stages.staleness import prepare
from cxr.study import Study


@dataclass(frozen=True)
class Outcome:
    reviewed: Reviewed
    decision: Decision | None  # the last one on this version, whenever it was made
    champion: int | None


@flow(name="cxr-retrain", persist_result=False)
def retrain(study_folder: str, until: str | None = None) -> Outcome | None:
    """With `until`, stops after that stage and registers nothing."""
    study = Study(Path(study_folder))
    with study.exclusively():
        stale = step("plan", lambda: prepare(study))
        for stage in stages_until(study, until):
            if stage == "train":
                step("monitor", partial(_monitor, study))
            step(stage, partial(_run_stage, study, stage, stage in stale))
        if until:
            return None
        version = step("register", lambda: _register(study))
        reviewed = step("review", lambda: _review(study, version))
        return step("promote", lambda: _promote(study, reviewed))


def _run_stage(study: Study, stage: str, may_be_stale: bool) -> None:
    print(f"[{stage}]{'' if may_be_stale else ' up to date'}", file=sys.stderr)
    if may_be_stale:
        dvc_repo.reproduce(study, stage)


def _monitor(study: Study) -> None:
    """The champion's score on the new batch, before anything learns from it. Whatever it finds, the run goes on."""
    try:
        with Registry.of(study) as registry:
            champion = DecisionLog(registry).champion
            if champion is None or (new := arrivals(registry, registry.latest() or champion)).empty:
                return
            # Imported here: an unchanged study should not wait for torch.
            from cxr.flows.monitor import announce

            from cxr.promotion.monitoring import is_watched, watch_images

            if is_watched(registry, champion, new):
                return
            monitored = watch_images(registry, champion, new)
    except CxrError as error:
        print(f"warning: the champion was not scored on the new images: {error}", file=sys.stderr)
        return
    announce(watch := monitored.watch)
    print(f"[monitor] The champion on {watch.images:,} new images: {watch.sentence} {monitored.page}", file=sys.stderr)


def _register(study: Study) -> int:
    print("[register]", file=sys.stderr)
    with Registry.of(study) as registry:
        return register_candidate(registry)


def _review(study: Study, version: int) -> Reviewed:
    print("[review]", file=sys.stderr)
    with Registry.of(study) as registry:
        reviewed = review_version(registry, DecisionLog(registry), version)
    review = reviewed.review
    summary = markdown_summary(review.judgement, version, review.synthetic, review.cautions)
    create_markdown_artifact(summary, key=f"{study.model_name.lower().replace('_', '-')}-review")
    return reviewed


def _promote(study: Study, reviewed: Reviewed) -> Outcome:
    with Registry.of(study) as registry:
        log = DecisionLog(registry)
        approve_if_due(registry, log, reviewed.review)
        return Outcome(reviewed, log.last_on(reviewed.review.version), log.champion)
