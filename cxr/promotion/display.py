"""Showing where each version stands, in MLflow and on its review pages. The decision log stays the truth."""

import re
from contextlib import suppress
from datetime import datetime
from html import escape
from typing import Any

from cxr.files import write_text
from cxr.promotion.decision_log import Decision, DecisionLog
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.runs import Runs
from cxr.study import Study, artifacts

_NOTICE = re.compile(r"<body>(<p id=\"standing\".*?</p>)?", re.DOTALL)
_STYLE = "background:#1c2330;color:white;padding:8px 14px;font-weight:600"  # an old page's own styles lack it


def show_standing(study: Study, registry: Registry, log: DecisionLog) -> None:
    with Runs.of(study) as runs:
        reviews = runs.finished(kind="review")
    for version in registry.versions():
        own = [run for run in reviews if run.data.tags["cxr.version"] == str(version)]
        _describe(registry, log, version, own)
        for run in own:
            page = artifacts.REVIEWS.at(study) / f"version-{version}-{run.data.tags['cxr.key'][:8]}.html"
            with suppress(OSError):
                before, notice = page.read_text(encoding="utf-8"), _notice(log, version, run, own[0])
                banner = f'<p id="standing" style="{_STYLE}">{escape(notice)}</p>' * bool(notice)
                if (after := _NOTICE.sub(lambda _, banner=banner: f"<body>{banner}", before, count=1)) != before:  # type: ignore[misc]
                    write_text(page, after)


def _notice(log: DecisionLog, version: int, run: Any, newest: Any) -> str:
    decision, made = log.last_on(version), run.info.start_time // 1000
    if decision and (decision.action == "rollback" or decision.review == run.info.run_id):
        return f"Version {version} was {_decided(decision)}. Its state today: {log.state_of(version)}."
    if run is not newest:
        return f"Outdated: version {version} has been reviewed again. For today's review: cxr review {version}"
    later = (past for past in log.decisions if datetime.fromisoformat(past.when).timestamp() > made)
    if any(past.action != "reject" for past in later):
        return f"Outdated: the champion has changed since. For today's review: cxr review {version}"
    if not decision and version != log.challenger:
        return f"Outdated: a later model has taken the place of version {version}. For its review: cxr review"
    return ""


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
    registry.describe(version, "\n".join([f"{state}.**\n", *lines]), tags)


def _as_text(text: str) -> str:
    """For Markdown, which would act on a person's words."""
    return re.sub(r"[^\w ,]|_", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))
