"""From stored pixels to a network's input. Training and every kind of scoring go through here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from cxr.networks.classifier import Classifier


def resized(pixels: Tensor, side: int) -> Tensor:
    """uint8 (N, S, S) to float (N, 1, side, side), from 0 to 1."""
    images = pixels.unsqueeze(1).float() / 255
    if images.shape[-1] == side:
        return images
    return nn.functional.interpolate(images, size=(side, side), mode="bilinear", antialias=True)


class Resize(nn.Module):
    """Of square images. Runtimes smooth a resize differently, but as two matrix products it is the same in all."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        identity = torch.eye(before)[None, None]
        self.matrix = nn.Buffer(
            nn.functional.interpolate(identity, (after, before), mode="bilinear", antialias=True)[0, 0]
        )

    def forward(self, images: Tensor) -> Tensor:
        return images if len(self.matrix) == images.shape[-1] else self.matrix @ images @ self.matrix.T


def standardised(images: Tensor) -> Tensor:
    """Each image to mean 0 and deviation 1, so that a scanner's exposure says nothing."""
    deviation, mean = torch.std_mean(images, dim=(1, 2, 3), keepdim=True)
    # With one channel the two layouts share their bytes; the strides alone make the convolutions channels-last.
    return ((images - mean) / (deviation + 1e-6)).squeeze(1).unsqueeze(-1).permute(0, 3, 1, 2)


@contextmanager
def full_precision() -> Iterator[None]:
    """True float32, whatever the host program has set, so that a threshold means the same on every machine."""
    backends: Any = torch.backends
    switches = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
    before, benchmark = [switch.fp32_precision for switch in switches], backends.cudnn.benchmark
    try:
        backends.cudnn.benchmark = False  # it would search anew for each size of batch
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield
    finally:
        backends.cudnn.benchmark = benchmark
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


@torch.no_grad()
def logits_and_features(members: Sequence[Classifier], pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Each member's logits, and their features side by side, each averaged over the image."""
    with full_precision():
        maps = [network.eval().features(standardised(resized(pixels, network.input_side))) for network in members]
        logits = [network.log_odds(network.head(own)) for network, own in zip(members, maps, strict=True)]
    return torch.stack(logits), torch.cat([own.mean((2, 3)) for own in maps], dim=1)
