"""Small networks and images, for tests that need no service and no download."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from cxr.guard.training import fit_guard
from cxr.imaging.phantoms import draw_phantom
from cxr.imaging.reader import to_square
from cxr.labels.task import Targets
from cxr.training.batches import LabelledImages, NamedImages

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def spots(count, seed, contrast=60):
    """A quarter have a bright patch. Each patient has two images."""
    rng = np.random.default_rng(seed)
    labels = (np.arange(count) // 2 % 4 == 0).astype(np.int64)
    pixels = rng.integers(0, 150, (count, 32, 32), dtype=np.uint8)
    pixels[labels == 1, 10:22, 4:14] += contrast
    rows = np.arange(count)
    return NamedImages(
        pixels, rows, Targets(labels[:, None]), (rows + 1000 * seed).astype(str), (rows // 2 + 1000 * seed).astype(str)
    )


def flipped(images):
    return replace(images, targets=Targets(1 - images.targets.labels))


def restored(fit):
    return fit.architecture.build(fit.val_logits.shape[1]).restored(fit.weights)


def drawn_weights(folder, name, seed=0):
    """A weights file as a user would bring it. `name` is ARCHITECTURE.ANYTHING."""
    torch.manual_seed(seed)
    network = timm.create_model(name.partition(".")[0], **({"zero_init_last": False} if "resnet" in name else {}))
    path = folder / f"{name}.safetensors"
    folder.mkdir(parents=True, exist_ok=True)
    save_file(network.state_dict(), path)
    return str(path)


def chests(numbers):
    """Stored pixels. Odd numbers have pneumonia."""
    return np.array([to_square(draw_phantom(number, 0, number % 2 == 1) / 255, 224) for number in numbers])


@cache
def phantom_guard():
    pixels, rows = chests(range(80)), np.arange(80)
    return fit_guard(
        *(LabelledImages(pixels, part, Targets(part[:, None] % 2)) for part in (rows[:60], rows[60:])), seed=0
    )
