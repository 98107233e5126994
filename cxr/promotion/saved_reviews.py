"""Reviews as MLflow runs."""

import json
from pathlib import Path

from cxr import formats
from cxr.promotion.review_record import Review
from cxr.services.mlflow.runs import Runs
from cxr.study import Study, artifacts

RECORD, PAGE = "review.json", "review.html"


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


def page_path(study: Study, version: int, key: str) -> Path:
    return artifacts.REVIEWS.at(study) / f"version-{version}-{key[:8]}.html"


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
