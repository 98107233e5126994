"""A small network that knows an upright frontal radiograph, bone bright, from anything else.

It is shown a thumbnail, less its blank borders, in eight poses (four quarter turns, plain and inverted) and names each.
It can do that only for pictures like those that it learnt from, so it needs no example of whatever else is sent.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from cxr.imaging.lateral import without_borders
from cxr.networks.preprocessing import standardised

SIDE = 32
POSES = 8  # 2 × quarter turns + inverted. One more class stands for no radiograph at all
FAMILIAR = 0.5


def in_every_pose(images: Tensor) -> Tensor:
    """Standardised (N, 1, S, S) to (POSES, N, 1, S, S)."""
    turned = [images]
    for _ in range(3):
        turned.append(turned[-1].transpose(2, 3).flip(2))
    return torch.stack([sign * image for image in turned for sign in (1, -1)])


def _block(inputs: int, outputs: int, size: int = 3) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]


class Guard(nn.Module):
    floor: Tensor
    _combined: Tensor

    def __init__(self, trims_borders: bool = True) -> None:
        super().__init__()
        self._trims_borders = trims_borders
        head = [nn.Flatten(), nn.Linear(48 * 4 * 4, 64), nn.ReLU(), nn.Linear(64, POSES + 1)]
        self.layers = nn.Sequential(*_block(1, 12, 5), *_block(12, 24), *_block(24, 48), *head)
        self.register_buffer("floor", torch.zeros(()))
        # [own, shown, class] is 1 where a picture in its own pose, shown in another, has that class.
        own, shown = torch.arange(POSES)[:, None], torch.arange(POSES)
        classes = (own // 2 + shown // 2) % 4 * 2 + (own + shown) % 2
        self.register_buffer("_combined", nn.functional.one_hot(classes, POSES + 1).float(), persistent=False)

    @classmethod
    def restored(cls, weights: Mapping[str, Tensor], trims_borders: bool = True) -> "Guard":
        guard = cls(trims_borders).eval().requires_grad_(False)
        guard.load_state_dict(weights)
        return guard

    def thumbnails(self, pixels: Tensor) -> Tensor:
        """Stored pixels to (N, 1, SIDE, SIDE), from 0 to 1."""
        images = without_borders(pixels, torch) if self._trims_borders else pixels.float() / 255
        return nn.functional.avg_pool2d(images.unsqueeze(1), images.shape[-1] // SIDE)

    def logits(self, pixels: Tensor) -> Tensor:
        """For stored pixels: (pose shown, N, class)."""
        logits: Tensor = self.layers(in_every_pose(standardised(self.thumbnails(pixels))).flatten(0, 1))
        return logits.reshape(POSES, -1, POSES + 1)

    def familiarity(self, pixels: Tensor) -> Tensor:
        """(N, POSES): how well each pose explains the picture, from 0 to 1. Upright is first."""
        return torch.einsum("snc,osc->no", self.logits(pixels).softmax(2), self._combined) / POSES
