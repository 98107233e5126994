"""Scoring one batch of images with the champion, and recording how it compares."""

import json
import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from cxr import versions
from cxr.cohort.fingerprints import StudyKey
from cxr.errors import CxrError
from cxr.files import timestamp, value_digest, write_text
from cxr.formats import STORED_SIDE
from cxr.imaging.pixel_store import decoded_aside
from cxr.labels.task import Task, cases_of, figure_key, finding_columns
from cxr.model.appearance import detail_strengths
from cxr.model.drift_reference import patients_among
from cxr.model.folder import ModelSpec
from cxr.monitoring.drift import Check, compare, compare_auc, labelled_and_new
from cxr.monitoring.outcomes import Outcomes, against_floors, outcomes_of
from cxr.monitoring.report import DriftReport, monitor_page
from cxr.promotion.decision_log import DecisionLog
from cxr.promotion.loading import registered_model
from cxr.promotion.saved_reviews import load_review
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.runs import Runs
from cxr.stages.copies import with_what_was_seen
from cxr.study import Study, artifacts

OUTCOMES = "outcomes.json"
POOLED_FOR = timedelta(days=366)


@dataclass(frozen=True)
class Monitored:
    watch: DriftReport
    page: Path


def watch_images(
    study: Study, registry: Registry, champion: int, images: pd.DataFrame, device: str | None, left_out: int = 0
) -> Monitored:
    """`images` are as `describe_images` gives them, each with its `file`. MLflow gets each batch once."""
    run_key = _batch_key(study, registry, champion, images)
    model = registered_model(study, champion, device)
    spec, key = model.spec, StudyKey(study.key)
    if spec.reference is None:
        raise CxrError(
            f"Version {champion} was made without a reference for drift. Train and approve a new one: cxr run"
        )
    key.require_maker_of(champion, spec.key_id)

    study.local.mkdir(exist_ok=True)
    stored_as = spec.preprocessing
    with ExitStack() as held:
        facts, pixels = held.enter_context(decoded_aside(images["file"], study.local, stored_as.reader))
        facts = facts.query("fault == ''")
        cases = images.loc[facts.index].assign(picture=facts["picture"])
        cases, rows = with_what_was_seen(study, spec, cases, pixels, facts["row"].to_numpy()), facts["row"].to_numpy()
        if stored_as.stored_side != STORED_SIDE:
            larger = decoded_aside(cases["file"], study.local, stored_as.reader, stored_as.stored_side)
            pixels = held.enter_context(larger)[1]
        (logits, refusals, positions), strengths = model.observe(pixels, rows), detail_strengths(pixels, rows)
    scores = model.calibrated(logits, refusals)
    scored = [cases.join(own.set_axis(cases.index)) for own in scores]
    performance, outcomes = _performance(study, registry, champion, spec, scored)
    calls_any = np.max([own["predicted"] for own in scores], axis=0)
    watch = DriftReport(
        model=study.model_name,
        version=champion,
        made=timestamp(),
        synthetic=spec.synthetic,
        images=len(cases),
        patients=cases["group"].nunique(),
        labelled=int(cases["label"].isin([0, 1]).sum()),
        seen=int(cases["seen_patient"].sum()),
        unreadable=len(images) - len(cases),
        left_out=left_out,
        checks=[*compare(spec.reference, scored[0].assign(predicted=calls_any), positions), *performance],
        another_site=bool(
            spec.appearance and spec.appearance.is_another_sites(strengths, patients_among(cases["group"]))
        ),
    )
    page = artifacts.MONITORING.at(study) / f"version-{champion}-{run_key[:8]}.html"
    text = monitor_page(watch, spec.reference)
    write_text(page, text)
    if not is_watched(study, registry, champion, images):
        _track(study, watch, run_key, text, outcomes)
    return Monitored(watch, page)


def _performance(
    study: Study, registry: Registry, champion: int, spec: ModelSpec, scored: list[pd.DataFrame]
) -> tuple[list[Check], dict[str, Outcomes]]:
    """Every finding's AUC is compared with validation's. Only those that were judged have floors to keep."""
    assert spec.reference
    places = Task(study.settings.task).matching(spec.finding_names)
    unjudged, earlier = _unjudged(study, registry, champion), _earlier_outcomes(study, champion)
    judged = [finding for finding in places if finding.name not in unjudged]
    checks, outcomes = [], {}
    for finding, at in places.items():
        name, cases = spec.findings[at].finding, labelled_and_new(cases_of(scored[at], finding))
        before = spec.reference.performance.get(figure_key("auc", name, spec.has_several))
        own = [compare_auc(cases, before, len(places))]
        if finding in judged:
            outcomes[name] = outcomes_of(cases, StudyKey(study.key))
            batches = [batch[name] for batch in (*earlier, outcomes) if name in batch]
            own += against_floors(batches, study.settings.promotion.of(finding.name), len(judged))
        checks += [check.model_copy(update={"about": name * spec.has_several}) for check in own]
    return checks, outcomes


def _unjudged(study: Study, registry: Registry, champion: int) -> set[str]:
    """The findings that did not gate the champion's promotion."""
    approval = DecisionLog(registry).last_on(champion, "approve")
    with Runs.of(study) as runs:
        findings = load_review(runs, approval.review).judgement.findings if approval and approval.review else []
    return {finding.name for finding in findings if not finding.gates}


def _batch_key(study: Study, registry: Registry, champion: int, images: pd.DataFrame) -> str:
    content = sorted(images[["sha256", *finding_columns(images), "patient"]].to_numpy().tolist())
    inputs = [champion, registry.digest(champion), content, versions.DRIFT]
    return StudyKey(study.key).fingerprint(value_digest(inputs))


def is_watched(study: Study, registry: Registry, champion: int, images: pd.DataFrame) -> bool:
    with Runs.of(study) as runs:
        return bool(runs.finished(kind="monitor", key=_batch_key(study, registry, champion, images)))


def _earlier_outcomes(study: Study, champion: int) -> list[dict[str, Outcomes]]:
    """Each batch's by finding, oldest first."""
    since = 1000 * (time.time() - POOLED_FOR.total_seconds())
    with Runs.of(study) as runs:
        earlier = runs.finished(kind="monitor", version=champion, has_outcomes=True)[::-1]
        return [json.loads(runs.read(run.info.run_id, OUTCOMES)) for run in earlier if run.info.start_time > since]


def _track(study: Study, watch: DriftReport, key: str, page: str, outcomes: dict[str, Outcomes]) -> None:
    tags = watch.model_dump(include={"version", "result", "synthetic"}) | {"kind": "monitor", "key": key}
    tags["has_outcomes"] = any(any(own.values()) for own in outcomes.values())
    figures = {"images": watch.images, "drift": watch.result == "drift"} | {
        figure_key(check.key + suffix, check.about, bool(check.about)): value
        for check in watch.checks
        for suffix, value in (("", check.value), (".p_value", check.p_value))
        if value is not None
    }
    with Runs.of(study) as runs, runs.logging(f"monitor v{watch.version}: {watch.result}", **tags) as run_id:
        files = {"monitor.html": page.encode(), "monitor.json": watch.model_dump_json(indent=1).encode()}
        files[OUTCOMES] = json.dumps(outcomes).encode()
        metrics = [(name, float(value), 0) for name, value in figures.items()]
        runs.log(run_id, {"version": watch.version}, metrics, files)
