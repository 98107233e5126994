"""A review as the registry keeps it, and what it rests on."""

import json

from pydantic import BaseModel

from cxr.errors import check_format
from cxr.evaluation.gate import Judgement, Verdict
from cxr.files import file_digest, value_digest
from cxr.integrations.dvc_files import ingested_version
from cxr.integrations.mlflow_runs import Runs
from cxr.integrations.registry import Registry
from cxr.integrations.tracking import run_name
from cxr.promotion.log import DecisionLog
from cxr.source import source_digest
from cxr.stages.inputs import images_in_use
from cxr.study import Study

FORMAT = 1
RECORD, PAGE = "review.json", "review.html"


def limits(study: Study) -> dict[str, float]:
    return study.settings.promotion.model_dump(exclude={"approval"})


class Basis(BaseModel):
    """If any of these changes, a review no longer holds."""

    champion: int | None
    anchor: int | None
    weights: str
    data: str
    labels: str
    split: str
    policy: str
    gate: str

    @classmethod
    def now(cls, registry: Registry, log: DecisionLog, version: int) -> "Basis":
        study = registry.study
        images = images_in_use(study)
        return cls(
            champion=log.champion,
            anchor=next(iter(log.champions), None),
            weights=registry.digest(version),
            data=ingested_version(study),
            labels=value_digest(images[["sha256", "label", "split"]].to_numpy().tolist()),
            split=file_digest(study.outputs / "splits.csv"),
            policy=value_digest(limits(study)),
            gate=source_digest("cxr.evaluation.gate"),
        )


class Review(BaseModel):
    format: int = FORMAT
    key: str
    version: int
    made: str
    synthetic: bool
    basis: Basis
    judgement: Judgement
    verdict_under_old_labels: Verdict | None
    limits: dict[str, float]
    cautions: list[str]  # what a person must weigh before a pass counts
    objections: list[str] = []  # those of them that only an override gets past
    test_labels: list[str]  # a keyed fingerprint of each test and external image with its label
    run_id: str = ""


def save_review(runs: Runs, review: Review, public_page: str, recipe: str) -> Review:
    verdict = review.judgement.verdict
    tags = {
        "cxr.kind": "review",
        "cxr.key": review.key,
        "cxr.version": review.version,
        "cxr.verdict": verdict,
        "cxr.recipe": recipe,
        "cxr.synthetic": review.synthetic,
        "cxr.data_version": review.basis.data,
    }
    with runs.logging(run_name(f"review v{review.version}: {verdict}", review.synthetic), tags) as run_id:
        files = {
            RECORD: review.model_dump_json(indent=1, exclude={"run_id"}).encode(),
            PAGE: public_page.encode(),
        }
        runs.log(run_id, {"version": review.version, **review.basis.model_dump()}, [], files)
    return review.model_copy(update={"run_id": run_id})


def load_review(runs: Runs, run_id: str) -> Review:
    content = json.loads(runs.read(run_id, RECORD))
    check_format("The review", content["format"], FORMAT)
    return Review(**content, run_id=run_id)


def reviews_of(runs: Runs, version: int) -> list[Review]:
    """Newest first."""
    return [load_review(runs, run.info.run_id) for run in runs.finished(kind="review", version=version)]


def reviews_since(runs: Runs, first: str | None) -> list[Review]:
    """Oldest first, from the review with this run id on, or else all."""
    ids = [run.info.run_id for run in reversed(runs.finished(kind="review"))]
    return [load_review(runs, run_id) for run_id in ids[ids.index(first) if first in ids else 0 :]]
