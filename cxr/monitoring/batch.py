"""Scoring one batch of images with the champion, and recording how it compares."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr import versions
from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.patients import patient_groups
from cxr.errors import CxrError
from cxr.files import timestamp, value_digest, write_text
from cxr.imaging.pixel_store import STORED_SIDE, decode_files
from cxr.model.predictor import Model
from cxr.monitoring.drift import compare
from cxr.monitoring.report import DriftReport, monitor_page
from cxr.promotion.loading import registered_model
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.runs import Runs
from cxr.study import Study, artifacts

CHUNK = 512


@dataclass(frozen=True)
class Monitored:
    watch: DriftReport
    page: Path


def watch_images(study: Study, registry: Registry, champion: int, images: pd.DataFrame, left_out: int = 0) -> Monitored:
    """`images` are as `describe_images` gives them, each with its `file`. MLflow gets each batch once."""
    run_key = _batch_key(study, registry, champion, images)
    model = registered_model(study, registry, champion)
    spec, key = model.spec, StudyKey(study.key)
    if spec.reference is None:
        raise CxrError(
            f"Version {champion} was made without a reference for drift. Train and approve a new one: cxr run"
        )
    key.require_maker_of(champion, spec.key_id)

    cases, positions = _scored(model, images)
    cases["group"] = patient_groups(cases)
    # A model from before the study had a second issuer knows its patients by the id alone.
    by_id = cases.assign(patient=cases["patient"].str.partition("@")[0])
    cases["seen_patient"] = key.recognises(cases, spec.seen) | key.recognises(by_id, spec.seen)
    cases["seen_picture"] = key.recognises(cases.assign(patient="", exam=""), spec.seen)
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
        checks=compare(spec.reference, cases, positions),
    )
    page = artifacts.MONITORING.at(study) / f"version-{champion}-{run_key[:8]}.html"
    text = monitor_page(watch, spec.reference)
    write_text(page, text)
    if not is_watched(study, registry, champion, images):
        _track(study, watch, run_key, text)
    return Monitored(watch, page)


def _batch_key(study: Study, registry: Registry, champion: int, images: pd.DataFrame) -> str:
    content = sorted(images[["sha256", "label", "patient"]].to_numpy().tolist())
    inputs = [champion, registry.digest(champion), content, versions.DRIFT]
    return StudyKey(study.key).fingerprint(value_digest(inputs))


def is_watched(study: Study, registry: Registry, champion: int, images: pd.DataFrame) -> bool:
    with Runs.of(study) as runs:
        return bool(runs.finished(kind="monitor", key=_batch_key(study, registry, champion, images)))


def _scored(model: Model, images: pd.DataFrame) -> tuple[pd.DataFrame, NDArray[np.float64]]:
    """Only the readable ones."""
    decoded = zip(images.index, decode_files(list(images["file"]), model.spec.preprocessing.reader), strict=True)
    readable = ((index, facts.picture, pixels) for index, (facts, pixels) in decoded if pixels)
    frames, positions = [], []
    while chunk := list(itertools.islice(readable, CHUNK)):
        indices, pictures, contents = zip(*chunk, strict=True)
        pixels = np.frombuffer(b"".join(contents), np.uint8).reshape(-1, STORED_SIDE, STORED_SIDE)
        (scores,), places = model.observe(pixels, np.arange(len(chunk)))
        frames.append(scores.set_axis(indices).assign(picture=pictures))
        positions.append(places)
    if not frames:
        raise CxrError(f"None of the {len(images):,} images can be read. See why: cxr predict PATH")
    return pd.concat(frames).join(images.drop(columns="picture", errors="ignore")), np.concatenate(positions)


def _track(study: Study, watch: DriftReport, key: str, page: str) -> None:
    tags = watch.model_dump(include={"version", "result", "synthetic"}) | {"kind": "monitor", "key": key}
    figures = {"images": watch.images, "drift": watch.result == "drift"} | {
        f"{check.key}{suffix}": value
        for check in watch.checks
        for suffix, value in (("", check.value), (".p_value", check.p_value))
        if value is not None
    }
    with Runs.of(study) as runs, runs.logging(f"monitor v{watch.version}: {watch.result}", **tags) as run_id:
        files = {"monitor.html": page.encode(), "monitor.json": watch.model_dump_json(indent=1).encode()}
        metrics = [(name, float(value), 0) for name, value in figures.items()]
        runs.log(run_id, {"version": watch.version}, metrics, files)
