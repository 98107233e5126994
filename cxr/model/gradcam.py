"""Where in an image a network finds its evidence for the positive class."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from cxr.files import replacing
from cxr.model.predictor import Model
from cxr.networks.classifier import Classifier
from cxr.networks.preprocessing import full_precision, resized, standardised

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
            (gradient,) = torch.autograd.grad(network.log_odds(network.head(maps.requires_grad_())).sum(), maps)
    evidence = (maps.detach() * gradient).sum(1, keepdim=True).relu()
    start, length = network.map_span or (0, network.input_side)
    spread = torch.nn.functional.interpolate(evidence, (length, length), mode="bilinear")
    placed = torch.nn.functional.pad(spread, (start, network.input_side - start - length) * 2)[0, 0]
    return (placed / placed.max().clamp_min(1e-12)).cpu().numpy()


def overlay(grey: NDArray[np.uint8], model: Model, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The members' mean map for the stored `pixels`, from clear through red to yellow."""
    maps = (Image.fromarray(heat_map(network, pixels)) for network in model.members)
    sized = [np.asarray(heat.resize(grey.shape[::-1], Image.Resampling.BICUBIC)) for heat in maps]
    strength = np.mean(sized, axis=0).clip(0, 1)[..., None]
    colour = np.concatenate([np.ones_like(strength), (2 * strength - 1).clip(0), np.zeros_like(strength)], axis=2)
    return np.asarray(grey[..., None] + OPACITY * strength * (255 * colour - grey[..., None]), np.uint8)


def write_overlay(model: Model, source: Path, target: Path) -> None:
    image = model.read(source)
    picture = Image.fromarray(np.rint(image.pixels * 255).astype(np.uint8))
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    with replacing(target) as draft:
        Image.fromarray(overlay(np.asarray(picture), model, model.stored(image))).save(draft, "PNG")
