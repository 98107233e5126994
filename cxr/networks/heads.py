"""The heads: five shapes by three regularisers on pooled features, and one that scores each place."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

DROPOUT = 0.5
L2 = 1e-3  # times the sum of the squared dense weights, added to the loss
PLACES, PLACE_DROPOUT = 7, 0.2
PRIOR_GAIN = 10  # Adam moves each weight by about its rate, and a prior must reach several logits
Regulariser = Literal["plain", "dropout", "batch norm + L2"]


@dataclass(frozen=True)
class Pattern:
    widths: tuple[int, ...]
    regulariser: Regulariser

    @property
    def l2(self) -> float:
        return L2 if self.regulariser == "batch norm + L2" else 0


_SHAPES = [(384, 192, 96), (), (128,), (512, 256), (1024, 512, 256)]
_REGULARISERS: list[Regulariser] = ["plain", "dropout", "batch norm + L2"]
PATTERNS = dict(enumerate((Pattern(widths, kind) for kind in _REGULARISERS for widths in _SHAPES), start=1))


class Head(nn.Module):
    """From pooled features to a logit for each finding. `mean` and `scale` standardise a frozen backbone's."""

    mean: Tensor
    scale: Tensor

    def __init__(self, pattern: int, width: int, findings: int = 1) -> None:
        super().__init__()
        self.pattern = PATTERNS[pattern]
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        layers: list[nn.Module] = []
        for hidden in self.pattern.widths:
            layers += [nn.Linear(width, hidden), *self._regularised(hidden, nn.ReLU())]
            width = hidden
        # A linear head has only its input to regularise.
        self.layers = nn.Sequential(*(layers or self._regularised(width)), nn.Linear(width, findings))

    def _regularised(self, width: int, *activation: nn.Module) -> list[nn.Module]:
        if self.pattern.regulariser == "batch norm + L2":
            return [nn.BatchNorm1d(width), *activation]
        return [*activation, nn.Dropout(DROPOUT)] if self.pattern.regulariser == "dropout" else [*activation]

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.layers((features - self.mean) / self.scale)
        return outputs


class PlaceHead(nn.Module):
    """A logit for each finding at each place of the map, plus a learnt prior for that place.

    The image's logit is their soft maximum, so a small lesion is not averaged away.
    """

    def __init__(self, width: int, findings: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(PLACE_DROPOUT), nn.Linear(width, findings))
        self.prior = nn.Parameter(torch.zeros(findings, PLACES, PLACES))

    def by_place(self, maps: Tensor) -> Tensor:
        """(images, findings, down, across)."""
        logits: Tensor = self.layers(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).float()
        return logits + PRIOR_GAIN * nn.functional.interpolate(self.prior[None], maps.shape[2:], mode="bilinear")

    def forward(self, maps: Tensor) -> Tensor:
        logits = self.by_place(maps).flatten(2)
        return logits.logsumexp(2) - math.log(logits.shape[2])
