"""Random changes to whole batches, on the device that holds them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

BLUR_RADIUS = 3


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind. Shifts are shares of the side; the rest of the ranges are factors."""

    degrees: float
    zoom_out: float
    zoom_in: float
    stretch: float
    shift: float
    gamma: float
    blur_sigma: float
    noise: float


STRENGTHS = {
    "strong": Augmentation(
        12, zoom_out=1.1, zoom_in=1.35, stretch=1.15, shift=0.08, gamma=1.7, blur_sigma=1.6, noise=0.03
    ),
    "light": Augmentation(
        4, zoom_out=1.03, zoom_in=1.08, stretch=1.03, shift=0.03, gamma=1.2, blur_sigma=0.7, noise=0.01
    ),
}


def augment(images: Tensor, limits: Augmentation | None, mirror: bool) -> Tensor:
    """Images are (N, 1, S, S) from 0 to 1. `mirror` is for tasks where the heart's side does not matter."""

    def between(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(len(images), device=images.device)

    def factor(down: float, up: float) -> Tensor:
        return between(-math.log(down), math.log(up)).exp()

    if mirror:
        images = torch.where((between(0, 1) < 0.5).view(-1, 1, 1, 1), images.flip(-1), images)
    if limits is None:
        return images

    angle = between(-limits.degrees, limits.degrees).deg2rad()
    view = factor(limits.zoom_in, limits.zoom_out)
    stretch = factor(limits.stretch, limits.stretch).sqrt()
    across, down = view * stretch, view / stretch
    # The sampling grid runs from -1 to 1, so a side is 2 long.
    shift_x, shift_y = (2 * between(-limits.shift, limits.shift) for _ in range(2))
    side = images.shape[-1]
    centres = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device)[:, None]
    per_column = centres * torch.stack([across * angle.cos(), across * angle.sin()], dim=1)[:, None]
    per_row = centres * torch.stack([-down * angle.sin(), down * angle.cos()], dim=1)[:, None]
    # What affine_grid gives, without its slow matrix product for every pixel.
    grid = per_column[:, None] + (per_row + torch.stack([shift_x, shift_y], dim=1)[:, None])[:, :, None]
    images = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)

    images = images.clamp_min(1e-4) ** factor(limits.gamma, limits.gamma).view(-1, 1, 1, 1)
    # Drawn from a range that starts below zero, so that a third of the images stay sharp.
    images = _blurred(images, between(-limits.blur_sigma / 2, limits.blur_sigma).clamp_min(0.05))
    noise = torch.randn(images.shape, device=images.device)
    return images + noise * between(-limits.noise, limits.noise).clamp_min(0).view(-1, 1, 1, 1)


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
