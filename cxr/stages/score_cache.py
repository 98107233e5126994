"""A network scores each of the study's images once, whatever its threshold, and however many reviews it is in."""

from pathlib import Path

import pandas as pd

from cxr.files import value_digest
from cxr.model.predictor import Model
from cxr.process.memo import memoised
from cxr.stages.inputs import pixels_of
from cxr.study import Study
from cxr.versions import software_digest


def scores_of(study: Study, model: Model, images: pd.DataFrame) -> list[pd.DataFrame]:
    """Each finding's, as `Model.score` gives them."""
    logits, refusals = memoised(
        cache_of(study, model, "scores"),
        list(images["sha256"]),
        lambda new: model.observe(*pixels_of(study, images.iloc[new], model.spec.preprocessing))[:2],
    )
    return model.calibrated(logits, refusals)


def cache_of(study: Study, model: Model, kind: str) -> Path:
    """For results that no calibration or threshold changes."""
    networks = model.spec.model_dump(mode="json", include={"members", "guard", "preprocessing", "accepted"})
    return study.result_cache / f"{kind}-{value_digest([networks, software_digest()])[:32]}.npz"
