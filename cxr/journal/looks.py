"""Each look at the test split, and the labels that it was scored against. No checkout or new store unsees them."""

import pandas as pd
from pydantic import BaseModel
from scipy.special import logit

from cxr import formats
from cxr.cohort.fingerprints import LabelMarks, StudyKey, set_digest
from cxr.files import timestamp, value_digest
from cxr.journal.entries import Journal
from cxr.labels.task import Task
from cxr.model.folder import ModelSpec
from cxr.study import Study


class Look(BaseModel):
    """`cuts` are the thresholds on the network's own scale, so that another prevalence alone is no new look."""

    model: str
    network: str
    cuts: list[float]
    test_set: str
    when: str

    @property
    def identity(self) -> str:
        return value_digest([self.network, self.cuts, self.test_set])


def look_at(held_out: pd.DataFrame, spec: ModelSpec, digest: str) -> Look:
    lines = [(float(logit(point.threshold)), point.calibration) for point in spec.findings]
    return Look(
        model=digest,
        network=value_digest(spec.weights_sha256)[:16],
        cuts=[round(min(max((cut - line.intercept) / line.slope, -1e9), 1e9), 4) for cut, line in lines],
        test_set=set_digest(held_out[held_out["split"] == "test"]),
        when=timestamp(),
    )


def record_look(study: Study, look: Look) -> None:
    if not any((past.model, past.test_set) == (look.model, look.test_set) for past in recorded_looks(study)):
        Journal(study).add("looks", [look.model_dump()])


def recorded_looks(study: Study) -> list[Look]:
    return [Look(**fact) for fact in Journal(study).facts("looks")]


def record_labels(study: Study, held_out: pd.DataFrame) -> None:
    earlier = [marks for _, marks in recorded_labels(study)]
    new = {
        finding: sorted(set(marks).difference(*(past.get(finding, ()) for past in earlier)))
        for finding, marks in StudyKey(study.key).label_marks(held_out, Task(study.settings.task)).items()
    }
    if any(new.values()):
        Journal(study).add("labels", [{"model": study.model_name, "when": timestamp(), "marks": new}])


def recorded_labels(study: Study) -> list[tuple[str, LabelMarks]]:
    """When each was first scored. A task under another name asks another question, and has labels of its own."""
    facts = Journal(study).facts("labels")
    return [
        (fact["when"], formats.current_label_marks(fact["marks"]))
        for fact in facts
        if fact["model"] == study.model_name
    ]
