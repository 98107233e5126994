"""Showing where each version stands, in MLflow and on its review pages. The decision log stays the truth."""

import re
from datetime import datetime
from typing import Any

from cxr.promotion.decision_log import Decision, DecisionLog
from cxr.promotion.saved_reviews import page_path
from cxr.reports.banner import DATA_CHANGED, set_banner
from cxr.services.dvc.files import data_version
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.runs import Runs
from cxr.study import Study


def show_standing(study: Study, registry: Registry, log: DecisionLog) -> None:
    with Runs.of(study) as runs:
        reviews, data = runs.finished(kind="review"), data_version(study)
    for version in registry.versions():
        own = [run for run in reviews if run.data.tags["cxr.version"] == str(version)]
        _describe(registry, log, version, own)
        for run in own:
            page = page_path(study, version, run.data.tags["cxr.key"])
            set_banner(page, f"{_decision(log, version, run)} {_outdated(log, version, run, own[0], data)}".strip())


def _decision(log: DecisionLog, version: int, run: Any) -> str:
    decision = log.last_on(version)
    if decision and (decision.action == "rollback" or decision.review == run.info.run_id):
        return f"Version {version} was {_decided(decision)}. Its state today: {log.state_of(version)}."
    return ""


def _outdated(log: DecisionLog, version: int, run: Any, newest: Any, data: str | None) -> str:
    made, again = run.info.start_time // 1000, f"For today's review: cxr review {version}"
    if run is not newest:
        return f"Outdated: version {version} has been reviewed again. {again}"
    later = (past for past in log.decisions if datetime.fromisoformat(past.when).timestamp() > made)
    if any(past.action != "reject" and past.version != version for past in later):
        return f"Outdated: the champion has changed since. {again}"
    if not log.last_on(version) and version != log.challenger:
        return f"Outdated: a later model has taken the place of version {version}. For its review: cxr review"
    return DATA_CHANGED if run.data.tags["cxr.data_version"] != data else ""


def _decided(decision: Decision) -> str:
    verb = {"approve": "approved", "reject": "rejected", "rollback": "rolled back"}[decision.action]
    return f"{verb} on {decision.when[:10]} by {decision.by}" + ", as an override of the gate" * decision.override


def _describe(registry: Registry, log: DecisionLog, version: int, reviews: list[Any]) -> None:
    decisions, state = [past for past in log.decisions if past.version == version], log.state_of(version)
    lines = [f"- {_as_text(_decided(past))}: {_as_text(past.reason)}" for past in decisions]
    decided_on = {past.review for past in decisions}
    if review := next((run for run in reviews if run.info.run_id in decided_on), next(iter(reviews), None)):
        link = f"#/experiments/{review.info.experiment_id}/runs/{review.info.run_id}/artifacts/review.html"
        lines.insert(0, f"- The gate's verdict: {review.data.tags['cxr.verdict']}. [Open the review]({link})")
    tags = {"cxr.state": state} | ({"cxr.decided_by": decisions[-1].by} if decisions else {})
    registry.describe(version, state, lines, tags)


def _as_text(text: str) -> str:
    """For Markdown, which would act on a person's words."""
    return re.sub(r"[^\w ,]|_", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))
