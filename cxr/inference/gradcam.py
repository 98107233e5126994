"""Where in an image a network finds its evidence for the positive class."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from cxr.files import replacing
from cxr.inference.predictor import Model
from cxr.models import Classifier
from cxr.models.classifier import log_odds
from cxr.models.preprocessing import full_precision, resized, standardised

LONGEST_SIDE = 768
OPACITY = 0.55


def heat_map(network: Classifier, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Grad-CAM at the network's input size, from 0 to 1.

    Each place keeps its own gradient (HiResCAM). After average pooling that is Grad-CAM exactly; for a head that
    tells places apart, averaging the gradients would light up places that it ignores.
    """
    batch = torch.from_numpy(np.array(pixels[None])).to(next(network.parameters()).device)
    with full_precision():
        with torch.no_grad():
            maps = network.eval().features(standardised(resized(batch, network.input_side)))
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(log_odds(network.head(maps.requires_grad_())).sum(), maps)
    evidence = (maps.detach() * gradient).sum(1, keepdim=True).relu()
    start, length = network.map_span or (0, network.input_side)
    spread = torch.nn.functional.interpolate(evidence, (length, length), mode="bilinear")
    placed = torch.nn.functional.pad(spread, (start, network.input_side - start - length) * 2)[0, 0]
    return (placed / placed.max().clamp_min(1e-12)).cpu().numpy()


def overlay(grey: NDArray[np.uint8], heat: NDArray[np.float32]) -> NDArray[np.uint8]:
    """From clear through red to yellow."""
    strength = np.asarray(Image.fromarray(heat).resize(grey.shape[::-1], Image.Resampling.BICUBIC)).clip(0, 1)[
        ..., None
    ]
    colour = np.concatenate([np.ones_like(strength), (2 * strength - 1).clip(0), np.zeros_like(strength)], axis=2)
    return np.asarray(grey[..., None] + OPACITY * strength * (255 * colour - grey[..., None]), np.uint8)


def write_overlay(model: Model, source: Path, target: Path) -> None:
    image = model.read(source)
    heat = heat_map(model.network, model.stored(image))
    picture = Image.fromarray(np.rint(image.pixels * 255).astype(np.uint8))
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    with replacing(target) as draft:
        Image.fromarray(overlay(np.asarray(picture), heat)).save(draft, "PNG")
