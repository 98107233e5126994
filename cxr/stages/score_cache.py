"""A network scores each of the study's images once, whatever its threshold, and however many reviews it is in."""

from contextlib import suppress
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from cxr.files import replacing, value_digest
from cxr.model.predictor import Model
from cxr.stages.inputs import pixels_of
from cxr.study import Study
from cxr.versions import software_digest


def scores_of(study: Study, model: Model, images: pd.DataFrame) -> list[pd.DataFrame]:
    """Each finding's, as `Model.score` gives them."""
    networks = model.spec.model_dump(mode="json", include={"members", "guard", "preprocessing", "accepted"})
    file = study.score_cache / f"{value_digest([networks, software_digest()])[:32]}.npz"
    known = {"files": np.empty(0, "S64"), "refusals": np.empty(0, int)}
    known["logits"] = np.empty((0, len(model.spec.members), model.spec.outputs), np.float32)
    with suppress(OSError, EOFError, ValueError, KeyError, BadZipFile), np.load(file) as stored:  # it has checksums
        known = {name: stored[name] for name in known}

    new = images[~images["sha256"].isin(known["files"].astype(str))].drop_duplicates("sha256")
    if len(new):
        seen = model.observe(*pixels_of(study, new, model.spec.preprocessing))
        added = {"files": new["sha256"].to_numpy("S64"), "refusals": seen.refusals, "logits": seen.logits}
        known = {name: np.concatenate([own, added[name]]) for name, own in known.items()}
        with replacing(file) as draft, draft.open("wb") as opened:
            np.savez(opened, allow_pickle=False, **known)
    rows = pd.Index(known["files"].astype(str)).get_indexer(images["sha256"])
    return model.calibrated(known["logits"][rows], known["refusals"][rows])
