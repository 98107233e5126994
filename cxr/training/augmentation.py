"""Random changes to whole batches, on the device that holds them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

BLUR_RADIUS = 3
COARSE_SIDE = 14  # local contrast is whatever a picture of this size does not show


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind. `shift` is a share of the side, and `window` of the grey scale."""

    degrees: float
    zoom_out: float
    zoom_in: float
    stretch: float
    shift: float
    gamma: float
    blur_sigma: float
    noise: float
    local_contrast: float = 1
    window: float = 0
    black_frames: float = 0  # the share of images that are black, and not smeared, beyond their edge


_LIGHT = Augmentation(4, zoom_out=1.03, zoom_in=1.08, stretch=1.03, shift=0.03, gamma=1.2, blur_sigma=0.7, noise=0.01)
_STRONG = Augmentation(12, zoom_out=1.1, zoom_in=1.35, stretch=1.15, shift=0.08, gamma=1.7, blur_sigma=1.6, noise=0.03)
_WIDE = replace(_STRONG, zoom_out=1.2, stretch=1.25, gamma=1.8, local_contrast=1.75, window=0.17, black_frames=0.35)
STRENGTHS = {"wide": _WIDE, "strong": _STRONG, "light": _LIGHT}


class Augmented(NamedTuple):
    images: Tensor
    sources: Tensor  # (N, S, S, 2): where each pixel was before, across and down, from -1 to 1


def augment(images: Tensor, limits: Augmentation | None, mirror: bool) -> Augmented:
    """Images are (N, 1, S, S) from 0 to 1. `mirror` is for tasks where the heart's side does not matter."""
    draw = _Draws(images)
    is_mirrored = draw.between(0, 1) < 0.5 if mirror else None
    if is_mirrored is not None:
        images = torch.where(is_mirrored, images.flip(-1), images)
    if limits is None:
        centres = _centres(images)[:, 0]
        sources = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=2).expand(len(images), -1, -1, -1)
    else:
        images, sources = _changed(images, limits, draw)
    if is_mirrored is not None:
        sources = torch.cat([torch.where(is_mirrored, -sources[..., :1], sources[..., :1]), sources[..., 1:]], dim=3)
    return Augmented(images, sources)


def _changed(images: Tensor, limits: Augmentation, draw: "_Draws") -> Augmented:
    if limits.local_contrast != 1:
        coarse = functional.adaptive_avg_pool2d(images, COARSE_SIDE)
        coarse = functional.interpolate(coarse, images.shape[-2:], mode="bilinear")
        images = torch.lerp(coarse, images, draw.factor(limits.local_contrast, limits.local_contrast))
    if limits.window:
        black, white = draw.half_the_time(limits.window), 1 - draw.half_the_time(limits.window)
        images = ((images - black) / (white - black)).clamp(0, 1)
    images, sources = _moved(images, limits, draw)
    images = images.clamp_min(1e-4) ** draw.factor(limits.gamma, limits.gamma)
    # Drawn from a range that starts below zero, so that a third of the images stay sharp.
    images = _blurred(images, draw.between(-limits.blur_sigma / 2, limits.blur_sigma).clamp_min(0.05).flatten())
    noise = torch.randn(images.shape, device=images.device) * draw.half_the_time(limits.noise)
    return Augmented(images + noise, sources)


class _Draws:
    """A random number for each image, shaped to multiply it."""

    def __init__(self, images: Tensor) -> None:
        self._count, self._device = len(images), images.device

    def between(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self._count, 1, 1, 1, device=self._device)

    def factor(self, down: float, up: float) -> Tensor:
        return self.between(-math.log(down), math.log(up)).exp()

    def half_the_time(self, most: float) -> Tensor:
        return self.between(-most, most).clamp_min(0)


def _centres(images: Tensor) -> Tensor:
    side = images.shape[-1]
    return torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device)[:, None]


def _moved(images: Tensor, limits: Augmentation, draw: _Draws) -> Augmented:
    angle = draw.between(-limits.degrees, limits.degrees).deg2rad()
    view = draw.factor(limits.zoom_in, limits.zoom_out)
    stretch = draw.factor(limits.stretch, limits.stretch).sqrt()
    across, down = view * stretch, view / stretch
    # The sampling grid runs from -1 to 1, so a side is 2 long.
    shift = torch.cat([2 * draw.between(-limits.shift, limits.shift) for _ in range(2)], dim=3)
    centres = _centres(images)
    per_column = centres * torch.cat([across * angle.cos(), across * angle.sin()], dim=3)
    per_row = centres[:, None] * torch.cat([-down * angle.sin(), down * angle.cos()], dim=3)
    # What affine_grid gives, without its slow matrix product for every pixel.
    grid = per_column + (per_row + shift)
    images = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    if not limits.black_frames:
        return Augmented(images, grid)
    is_beyond = ((grid[..., 0].abs() > 1) | (grid[..., 1].abs() > 1)).unsqueeze(1)
    return Augmented(images.masked_fill(is_beyond & (draw.between(0, 1) < limits.black_frames), 0), grid)


def _blurred(images: Tensor, sigma: Tensor) -> Tensor:
    """A Gaussian of its own for each image, as one grouped convolution in each direction."""
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=images.device)
    kernels = torch.softmax(-0.5 * (offsets / sigma[:, None]) ** 2, dim=1)
    # Vanishing weights would be denormal numbers, which are very slow on a CPU.
    kernels = kernels * (kernels > 1e-6)
    stack = functional.pad(images.transpose(0, 1), (BLUR_RADIUS,) * 4, mode="replicate")
    stack = functional.conv2d(stack, kernels[:, None, None, :], groups=len(images))
    stack = functional.conv2d(stack, kernels[:, None, :, None], groups=len(images))
    return stack.transpose(0, 1).contiguous()
