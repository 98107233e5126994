"""What travels with the winning network: its guard, its self-check and its reference for drift."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import save

from cxr.data.images import read_image, to_square
from cxr.data.phantoms import draw_phantom, save_phantom
from cxr.evaluation.reference import describe_validation
from cxr.files import file_digest, value_digest, write_json
from cxr.inference.parts import GUARD, SELF_CHECK
from cxr.inference.self_check import answers
from cxr.models import restore
from cxr.models.classifier import weights_of
from cxr.models.guard import Guard
from cxr.source import source_digest
from cxr.training.batches import Feeder, NamedImages
from cxr.training.checkpoints import load_checkpoint, save_checkpoint
from cxr.training.guard import fit_guard
from cxr.training.results import Fit


def guard_for(train: NamedImages, val: NamedImages, seed: int, cache: Path) -> Guard:
    """The last one is kept, since no setting of a recipe changes it."""
    makers = [source_digest("cxr.training.guard"), torch.__version__, torch.get_num_threads()]
    key = value_digest([train.pictures.tolist(), val.pictures.tolist(), seed, makers])
    if (kept := load_checkpoint(cache)) and kept["key"] == key:
        return Guard.restored(kept["weights"])
    print("Training the guard, which refuses pictures unlike these", file=sys.stderr)
    guard = fit_guard(train, val, seed)
    save_checkpoint(cache, {"key": key, "weights": weights_of(guard)})
    return guard


def write_companions(folder: Path, winner: Fit, guard: Guard, val: NamedImages) -> NDArray[np.bool_]:
    """Returns which validation images the guard refuses."""
    (folder / GUARD).write_bytes(save(weights_of(guard)))
    refused = torch.cat([guard(pixels) > 0 for pixels in Feeder(val, torch.device("cpu")).in_order(256)]).numpy()

    # Larger than the stored pixels and not square, so that it takes the path of a real file.
    save_phantom(draw_phantom(0, 0, diseased=True).repeat(2, axis=0).repeat(3, axis=1), folder / SELF_CHECK)
    pixels = to_square(read_image(folder / SELF_CHECK), val.pixels.shape[-1])
    cases = pd.DataFrame({"group": val.groups, "logit": winner.val_logits, "refused": refused})
    companions = {
        "guard_sha256": file_digest(folder / GUARD),
        "self_check_sha256": file_digest(folder / SELF_CHECK),
        "self_check": answers(restore(winner.architecture, winner.weights), guard, pixels),
        "reference": describe_validation(cases, winner.val_features).model_dump(),
    }
    write_json(folder / "companions.json", companions)
    return refused
