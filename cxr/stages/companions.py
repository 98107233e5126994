"""What travels with the winning network: its guard, its self-check and its reference for drift."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import save

from cxr.data.images import read_image, to_square
from cxr.data.phantoms import draw_phantom, save_phantom
from cxr.evaluation.reference import describe_validation
from cxr.files import file_digest, write_json
from cxr.inference.model_folder import GUARD, SELF_CHECK
from cxr.inference.predictor import self_check
from cxr.models import restore
from cxr.models.classifier import weights_of
from cxr.training.batches import Feeder, NamedImages
from cxr.training.guard import fit_guard
from cxr.training.results import Fit


def write_companions(folder: Path, winner: Fit, train: NamedImages, val: NamedImages, seed: int) -> NDArray[np.bool_]:
    """Returns which validation images the guard refuses."""
    guard = fit_guard(train, val, seed)
    (folder / GUARD).write_bytes(save(weights_of(guard)))
    refused = torch.cat([guard(pixels) > 0 for pixels in Feeder(val, torch.device("cpu")).in_order(256)]).numpy()

    # Larger than the stored pixels and not square, so that it takes the path of a real file.
    save_phantom(draw_phantom(0, 0, diseased=True).repeat(2, axis=0).repeat(3, axis=1), folder / SELF_CHECK)
    pixels = to_square(read_image(folder / SELF_CHECK), val.pixels.shape[-1])
    cases = pd.DataFrame({"group": val.groups, "logit": winner.val_logits, "refused": refused})
    companions = {
        "guard_sha256": file_digest(folder / GUARD),
        "self_check_sha256": file_digest(folder / SELF_CHECK),
        "self_check": self_check(restore(winner.architecture, winner.weights), guard, pixels).model_dump(),
        "reference": describe_validation(cases, winner.val_features).model_dump(),
    }
    write_json(folder / "companions.json", companions)
    return refused
