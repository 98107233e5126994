"""Comparing new images with the champion's reference. It reports, and never trains or decides."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.data.identity import StudyKey, without_padding
from cxr.data.pixel_store import SIDE, decode_files
from cxr.errors import CxrError
from cxr.evaluation.drift import compare
from cxr.files import timestamp, value_digest, write_text
from cxr.inference.predictor import Model
from cxr.integrations.registry import Registry
from cxr.integrations.tracking import run_name
from cxr.promotion.loading import registered_model
from cxr.reports.monitor import Watch, monitor_page
from cxr.source import source_digest

CHUNK = 512


@dataclass(frozen=True)
class Monitored:
    watch: Watch
    page: Path


def watch_images(registry: Registry, champion: int, images: pd.DataFrame, left_out: int = 0) -> Monitored:
    """`images` has `file`, `sha256`, `patient`, `exam` and `label`. MLflow gets each batch once."""
    study, run_key = registry.study, _batch_key(registry, champion, images)
    model = registered_model(registry, champion)
    spec, key = model.spec, StudyKey(study.key)
    if spec.reference is None:
        raise CxrError(
            f"Version {champion} was made without a reference for drift. Train and approve a new one: cxr run"
        )
    key.require_maker_of(champion, spec.key_id)

    cases, positions = _scored(model, images)
    cases["group"] = cases["patient"].map(without_padding).where(cases["patient"] != "", cases["picture"])
    # A model from before the study had a second issuer knows its patients by the id alone.
    by_id = cases.assign(patient=cases["patient"].str.partition("@")[0])
    cases["seen_patient"] = key.recognises(cases, spec.seen) | key.recognises(by_id, spec.seen)
    cases["seen_picture"] = key.recognises(cases.assign(patient="", exam=""), spec.seen)
    watch = Watch(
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
    page, text = (
        study.outputs / "monitoring" / f"version-{champion}-{run_key[:8]}.html",
        monitor_page(watch, spec.reference),
    )
    write_text(page, text)
    if not registry.runs.finished(kind="monitor", key=run_key):
        _track(registry, watch, run_key, text)
    return Monitored(watch, page)


def _batch_key(registry: Registry, champion: int, images: pd.DataFrame) -> str:
    content = sorted(images[["sha256", "label", "patient"]].to_numpy().tolist())
    basis = [champion, registry.digest(champion), content, source_digest("cxr.evaluation.drift")]
    return StudyKey(registry.study.key).fingerprint(value_digest(basis))


def is_watched(registry: Registry, champion: int, images: pd.DataFrame) -> bool:
    return bool(registry.runs.finished(kind="monitor", key=_batch_key(registry, champion, images)))


def _scored(model: Model, images: pd.DataFrame) -> tuple[pd.DataFrame, NDArray[np.float64]]:
    """Only the readable ones."""
    decoded = zip(images.index, decode_files(list(images["file"]), model.spec.preprocessing.reader), strict=True)
    readable = ((index, facts.picture, pixels) for index, (facts, pixels) in decoded if pixels)
    frames, positions = [], []
    while chunk := list(itertools.islice(readable, CHUNK)):
        indices, pictures, contents = zip(*chunk, strict=True)
        pixels = np.frombuffer(b"".join(contents), np.uint8).reshape(-1, SIDE, SIDE)
        scores, places = model.observe(pixels, np.arange(len(chunk)))
        frames.append(scores.set_axis(indices).assign(picture=pictures))
        positions.append(places)
    if not frames:
        raise CxrError(f"None of the {len(images):,} images can be read. See why: cxr predict PATH")
    return pd.concat(frames).join(images[["sha256", "patient", "exam", "label"]]), np.concatenate(positions)


def _track(registry: Registry, watch: Watch, key: str, page: str) -> None:
    tags = {
        "cxr.kind": "monitor",
        "cxr.key": key,
        "cxr.version": watch.version,
        "cxr.result": watch.result,
        "cxr.synthetic": watch.synthetic,
    }
    figures = {"images": watch.images, "drift": watch.result == "drift"} | {
        f"{check.key}{suffix}": value
        for check in watch.checks
        for suffix, value in (("", check.value), (".p_value", check.p_value))
        if value is not None
    }
    with registry.runs.logging(run_name(f"monitor v{watch.version}: {watch.result}", watch.synthetic), tags) as run_id:
        files = {"monitor.html": page.encode(), "monitor.json": watch.model_dump_json(indent=1).encode()}
        registry.runs.log(
            run_id, {"version": watch.version}, [(name, float(value), 0) for name, value in figures.items()], files
        )
