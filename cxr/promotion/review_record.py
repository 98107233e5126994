"""A review as the registry keeps it, and what it rests on."""

import json

from pydantic import BaseModel

from cxr import formats, versions
from cxr.cohort.fingerprints import LabelMarks
from cxr.evaluation.localisation import HitRates
from cxr.files import file_digest, value_digest
from cxr.gate.criteria import Verdict
from cxr.gate.verdict import Judgement
from cxr.labels.task import finding_columns
from cxr.promotion.decision_log import DecisionLog
from cxr.services.dvc.files import ingested_version
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.runs import Runs
from cxr.stages.inputs import images_in_use
from cxr.study import Study, artifacts

RECORD, PAGE = "review.json", "review.html"


def limits(study: Study) -> dict[str, float]:
    """A finding's own floor is named like `min_sensitivity of Effusion`."""
    policy = study.settings.promotion
    own = {
        f"{name} of {finding}": floor for finding, floors in policy.floors.items() for name, floor in floors if floor
    }
    return (
        policy.model_dump(exclude={"approval", "subgroup_min_patients", "permitted_changes", "findings", "floors"})
        | own
    )


class ReviewInputs(BaseModel):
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
    def now(cls, study: Study, registry: Registry, log: DecisionLog, version: int) -> "ReviewInputs":
        images, gates = images_in_use(study), study.settings.promotion.findings
        return cls(
            champion=log.champion,
            anchor=next(iter(log.champions), None),
            weights=registry.digest(version),
            data=ingested_version(study),
            labels=value_digest(images[["sha256", *finding_columns(images), "split"]].to_numpy().tolist()),
            split=file_digest(artifacts.SPLITS.at(study)),
            policy=value_digest(limits(study) | dict.fromkeys(map("{} gates".format, gates), True)),
            gate=versions.GATE,
        )


class Review(BaseModel):
    format: int = formats.REVIEW
    key: str
    version: int
    made: str
    synthetic: bool
    basis: ReviewInputs
    judgement: Judgement
    verdict_under_old_labels: Verdict | None
    limits: dict[str, float]
    own_subgroups: list[str] = []
    cautions: list[str]  # what a person must weigh before a pass counts
    objections: list[str] = []  # those of them that only an override gets past
    hit_rates: dict[str, HitRates] = {}  # by finding
    test_labels: LabelMarks  # of the test and external images
    run_id: str = ""


def save_review(study: Study, review: Review, public_page: str, recipe: str) -> Review:
    verdict, record = review.judgement.verdict, review.model_dump_json(indent=1, exclude={"run_id"})
    tags = review.model_dump(include={"key", "version", "synthetic"})
    tags |= {"kind": "review", "verdict": verdict, "recipe": recipe, "data_version": review.basis.data}
    tags |= {f"finding.{finding.name}": finding.result for finding in review.judgement.findings}
    with Runs.of(study) as runs, runs.logging(f"review v{review.version}: {verdict}", **tags) as run_id:
        files = {RECORD: record.encode(), PAGE: public_page.encode()}
        rates = [
            (f"test.findings.{name}.{key}", rate.value, 0)
            for name, own in review.hit_rates.items()
            for key, rate in (("hit_rate", own.model), ("hit_rate_of_average_position", own.average_position))
            if rate.value is not None
        ]
        runs.log(run_id, {"version": review.version, **review.basis.model_dump()}, rates, files)
    return review.model_copy(update={"run_id": run_id})


def load_review(runs: Runs, run_id: str) -> Review:
    return Review(**formats.current_review(json.loads(runs.read(run_id, RECORD))), run_id=run_id)


def reviews_of(study: Study, version: int) -> list[Review]:
    """Newest first."""
    with Runs.of(study) as runs:
        return [load_review(runs, run.info.run_id) for run in runs.finished(kind="review", version=version)]


def reviews_since(study: Study, first: str | None) -> list[Review]:
    """Oldest first, from the review with this run id on, or else all."""
    with Runs.of(study) as runs:
        ids = [run.info.run_id for run in reversed(runs.finished(kind="review"))]
        return [load_review(runs, run_id) for run_id in ids[ids.index(first) if first in ids else 0 :]]
