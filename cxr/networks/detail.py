"""Giving every radiograph the same strength of detail at each scale, whatever scanner and software made it.

This is the energy normalisation of Philipsen and others, IEEE Trans. Med. Imaging 34(9), 2015, with a fixed region for
the lungs.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from cxr.networks.preprocessing import standardised

# Stored models depend on every number here.
BLURS = tuple(sigma / 224 for sigma in (1, 2, 4, 8, 16, 32))  # as shares of the side; a band lies between each two
USUAL_STRENGTHS = (0.035, 0.038, 0.062, 0.097, 0.18, 0.19, 0.22)  # India's healthy chests, the finest band first
MOST_GAIN = 4  # or a flat picture's noise would pass for detail
CHEST_DOWN, CHEST_ACROSS = (0.2, 0.75), (0.17, 0.83)


class NormalisedDetail(nn.Module):
    """From standardised images to standardised images."""

    def __init__(self, side: int) -> None:
        super().__init__()
        places = torch.arange(side) / side
        blurs = torch.stack([(-0.5 * ((places[:, None] - places) / sigma) ** 2).softmax(1) for sigma in BLURS])
        # Vanishing weights would be denormal numbers, which are very slow on a CPU.
        self.blurs = nn.Buffer(blurs * (blurs > 1e-7), persistent=False)
        self._down, self._across = (slice(int(a * side), int(b * side)) for a, b in (CHEST_DOWN, CHEST_ACROSS))

    def forward(self, images: Tensor) -> Tensor:
        # The finest band is about as small as bfloat16's rounding.
        with torch.autocast(images.device.type, enabled=False):
            levels = [images[:, 0], *(blur @ images[:, 0] @ blur.T for blur in self.blurs)]
            bands = [*(finer - coarser for finer, coarser in pairwise(levels)), levels[-1]]
            scaled = [band * self._gain(band, usual) for band, usual in zip(bands, USUAL_STRENGTHS, strict=True)]
            return standardised(torch.stack(scaled).sum(0)[:, None])

    def _gain(self, band: Tensor, usual: float) -> Tensor:
        chest = band[:, self._down, self._across]
        strength = (chest - chest.mean((1, 2), keepdim=True)).abs().mean((1, 2), keepdim=True)
        return usual / strength.clamp_min(usual / MOST_GAIN)
