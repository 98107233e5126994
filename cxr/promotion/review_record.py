"""A review as the registry keeps it, and what it rests on."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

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
from cxr.stages.inputs import images_in_use
from cxr.study import Study, artifacts

if TYPE_CHECKING:
    from cxr.services.mlflow.registry import Registry


def limits(study: Study) -> dict[str, float]:
    """A finding's own floor is named like `min_sensitivity of Effusion`."""
    policy = study.settings.promotion
    own = {
        f"{name} of {finding}": floor for finding, floors in policy.floors.items() for name, floor in floors if floor
    }
    return (
        policy.model_dump(
            exclude={"approval", "subgroup_min_patients", "permitted_changes", "findings", "floors", "scorers"}
        )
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
    def now(cls, study: Study, registry: "Registry", log: DecisionLog, version: int) -> "ReviewInputs":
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


class Reviewed(NamedTuple):
    review: Review
    page: Path
