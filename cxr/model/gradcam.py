"""Where in an image a network finds its evidence for each finding."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from cxr.evaluation.operating_point import OperatingPoint
from cxr.files import replacing
from cxr.labels.folders import OVERLAY_ENDING
from cxr.model.predictor import Model
from cxr.networks.classifier import Classifier
from cxr.networks.preprocessing import full_precision, resized, standardised

LONGEST_SIDE = 768
OPACITY = 0.55


def heat_maps(network: Classifier, pixels: NDArray[np.uint8], outputs: Sequence[int]) -> Tensor:
    """As (images, outputs, side, side), at the size of `pixels` and from 0 to 1."""
    batch = torch.from_numpy(np.array(pixels)).to(next(network.parameters()).device)
    with full_precision(), torch.no_grad():
        maps = network.eval().features(standardised(resized(batch, network.input_side)))
        evidence = _evidence(network, maps, outputs)
    start, length = network.map_span or (0, network.input_side)
    spread = functional.interpolate(evidence, (length, length), mode="bicubic")
    placed = functional.pad(spread, (start, network.input_side - start - length) * 2)
    placed = functional.interpolate(placed, pixels.shape[1:], mode="bilinear").clamp_min(0)
    return placed / placed.amax((2, 3), keepdim=True).clamp_min(1e-12)


def _evidence(network: Classifier, maps: Tensor, outputs: Sequence[int]) -> Tensor:
    """Each place's weight in the image's logit, where the head has one. Otherwise Grad-CAM.

    Each place keeps its own gradient (HiResCAM). After average pooling that is Grad-CAM exactly; for a head that
    tells places apart, averaging the gradients would light up places that it ignores.
    """
    if (by_place := network.logits_by_place(maps)) is not None:
        return (by_place - by_place.logsumexp((2, 3), keepdim=True)).exp()[:, outputs]
    with torch.enable_grad():
        logits = network.log_odds(network.head(maps.requires_grad_()))
        slopes = (torch.autograd.grad(logits[:, at].sum(), maps, retain_graph=True)[0] for at in outputs)
        return torch.stack([(maps.detach() * own).sum(1).relu() for own in slopes], dim=1)


def explanations(model: Model, pixels: NDArray[np.uint8], points: Sequence[OperatingPoint]) -> NDArray[np.float32]:
    """The mean of the members' maps, for each of these stored images and each of these findings."""
    outputs = [point.output for point in points]
    return torch.stack([heat_maps(network, pixels, outputs) for network in model.members]).mean(0).cpu().numpy()


def overlay(grey: NDArray[np.uint8], heat: NDArray[np.float32]) -> NDArray[np.uint8]:
    """From clear through red to yellow."""
    sized = Image.fromarray(heat).resize(grey.shape[::-1], Image.Resampling.BICUBIC)
    strength = np.asarray(sized).clip(0, 1)[..., None]
    colour = np.concatenate([np.ones_like(strength), (2 * strength - 1).clip(0), np.zeros_like(strength)], axis=2)
    return np.asarray(grey[..., None] + OPACITY * strength * (255 * colour - grey[..., None]), np.uint8)


def write_overlays(model: Model, source: Path, stem: Path) -> None:
    """As `STEM.gradcam.png`, or with several findings as `STEM.FINDING.gradcam.png` for each."""
    image, points = model.read(source), model.spec.findings
    picture = Image.fromarray(np.rint(image.pixels * 255).astype(np.uint8))
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    for point, heat in zip(points, explanations(model, model.stored(image)[None], points)[0], strict=True):
        name = stem.name + f".{point.finding}" * model.spec.has_several + OVERLAY_ENDING
        with replacing(stem.with_name(name)) as draft:
            Image.fromarray(overlay(np.asarray(picture), heat)).save(draft, "PNG", compress_level=1)
