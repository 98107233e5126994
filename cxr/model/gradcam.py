"""Where in an image a network finds its evidence for each finding."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from cxr.networks.classifier import Classifier
from cxr.networks.preprocessing import full_precision, resized, standardised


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
