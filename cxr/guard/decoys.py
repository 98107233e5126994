"""Drawn pictures that are no frontal radiographs, for the guard to learn from. All are (N, 1, S, S), from 0 to 1."""

import torch
from torch import Tensor
from torch.nn import functional


def between(low: float, high: float, count: int) -> Tensor:
    return low + (high - low) * torch.rand(count, 1, 1, 1)


def coordinates(side: int) -> tuple[Tensor, Tensor]:
    """Down and across, from -1 to 1."""
    steps = torch.linspace(-1, 1, side)
    return steps[:, None], steps[None, :]


def clouds(count: int, side: int, smoothness: tuple[float, float] = (0, 2.5)) -> Tensor:
    """From white noise to soft shading."""
    frequency = torch.hypot(torch.fft.fftfreq(side)[:, None], torch.fft.rfftfreq(side)).clamp_min(1 / side)
    spectrum = torch.fft.rfft2(torch.randn(count, 1, side, side)) / frequency ** between(*smoothness, count)
    field: Tensor = torch.fft.irfft2(spectrum)
    field = (field - field.mean((2, 3), keepdim=True)) / field.std((2, 3), keepdim=True)
    return (field * between(0.5, 3, count)).sigmoid()


def decoys(radiographs: Tensor) -> Tensor:
    """As many of each kind as there are radiographs."""
    count, side = len(radiographs), radiographs.shape[-1]
    drawn = torch.cat([clouds(count, side), _shapes(count, side), _shapes(count, side), _sections(count, side)])
    mirrored = torch.cat([drawn[..., : side // 2], drawn[..., : side // 2].flip(3)], dim=3)
    drawn = torch.where(between(0, 1, len(drawn)) < 0.3, mirrored, drawn)
    return torch.cat([drawn, _pages(count, side), _shuffled(radiographs)])


def laterals(radiographs: Tensor) -> Tensor:
    """Chests with one dark field and no column: two drawn for each radiograph, and one of its lungs made wide."""
    count, side = len(radiographs), radiographs.shape[-1]
    down, across = coordinates(side)
    sideways = between(-0.52, -0.42, count) + across * between(0.35, 0.55, count)
    grid = torch.cat(torch.broadcast_tensors(sideways, down * between(0.8, 1, count)), 1).permute(0, 2, 3, 1)
    lung = functional.grid_sample(radiographs, grid, padding_mode="border", align_corners=True)
    shoulders = ((between(-1, -0.5, count) - down) * 6).sigmoid()
    return torch.cat([torch.lerp(lung, between(0.6, 1, count), shoulders), _side_views(2 * count, side)])


def _side_views(count: int, side: int) -> Tensor:
    """The back is on the left: shoulders above the lung, the heart in front, the spine behind."""

    def drawn(low: float, high: float) -> Tensor:
        return between(low, high, count)

    def where(distance: Tensor, sharpness: float) -> Tensor:
        return (-distance * sharpness * drawn(0.5, 1.5)).sigmoid()

    y, across = coordinates(side)
    x = (across + drawn(-0.15, 0.15) - drawn(-0.1, 0.25) * y) / drawn(0.7, 1.15)
    back, front = -0.95 + drawn(0.1, 0.5) * y**2, drawn(0.8, 1.1) - drawn(0.1, 0.9) * y.clamp_max(0) ** 2
    arms = where((y + drawn(0.5, 1.6) + 0.4 * (x - 0.5)).abs() - 0.2, 15) * where(-x, 5) * drawn(0.3, 1)
    body = torch.maximum(where(back - x, 12) * where(x - front, 12), arms)
    diaphragm = drawn(0.1, 0.7) + drawn(0.1, 0.6) * (x - drawn(0, 0.5)) ** 2
    lung = where(torch.hypot(x / drawn(0.65, 0.85), (y - 0.2) / drawn(0.8, 1.15)) - 1, 15) * where(y - diaphragm, 25)
    heart = where(torch.hypot((x - drawn(0.2, 0.5)) / drawn(0.3, 0.5), (y - diaphragm + 0.15) / drawn(0.3, 0.6)) - 1, 6)
    hilum = where(torch.hypot(x / 0.2, (y - diaphragm + 0.6) / 0.35) - 1, 3)
    spine = where((x - back - drawn(0.3, 0.5)).abs() - 0.1, 25)
    air = lung * where(drawn(-1, -0.4) - y, 5) * (1 - heart * drawn(0.3, 0.9)) * (1 - hilum * drawn(0, 0.6))
    texture = (clouds(count, side, (0.8, 2)) - 0.5) * drawn(0.05, 0.3)
    tissue = drawn(0.6, 0.95) + y * drawn(-0.1, 0.15) + spine * drawn(0, 0.2) + texture
    return (body * tissue * (1 - air * drawn(0.4, 0.9))).clamp(0, 1)


def _shapes(count: int, side: int) -> Tensor:
    """Ovals and boxes that hide each other, as things in a photograph do."""
    (down, across), images = coordinates(side), clouds(count, side, (1, 3))
    for size in (1.2, 0.9, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2):
        y, x = ((axis - between(-1, 1, count)).abs() / between(0.05, size, count) for axis in (down, across))
        inside = torch.where(between(0, 1, count) < 0.5, torch.hypot(y, x), torch.maximum(y, x)) < 1
        images = torch.where(inside, between(0, 1, count), images)
    return torch.lerp(images, clouds(count, side), between(0, 0.4, count))


def _sections(count: int, side: int) -> Tensor:
    """A body with two dark lungs and sharp edges, as a cross-section shows it."""
    down, across = coordinates(side)
    wobble = (clouds(count, side, (1.5, 2.5)) - 0.5) * between(0.1, 0.7, count)
    y, x = (down - between(-0.2, 0.2, count)) / between(0.55, 1.4, count), across / between(0.75, 1.3, count)
    body = (torch.hypot(y, x) + wobble / 4 < 1) * between(0.4, 1, count)
    lungs = torch.hypot(y / between(0.5, 0.85, count), (x.abs() - 0.44) / between(0.25, 0.42, count)) + wobble < 1
    heart = torch.hypot((y + between(0, 0.4, count)) / 0.4, (x - 0.08) / between(0.1, 0.4, count)) < 1
    air = body * (between(0, 0.45, count) + clouds(count, side, (0, 1.5)) * between(0, 0.5, count))
    return torch.where(lungs & ~heart, air, body)


def _pages(count: int, side: int) -> Tensor:
    """Lines of unequal length between margins."""
    down, across = coordinates(side)
    written = (torch.rand(count, 1, side, 1) < between(0.2, 0.9, count)) & (down.abs() < between(0.6, 1, count))
    ends = between(0.6, 1, count) - torch.rand(count, 1, side, 1) ** 3 * 1.5
    ink = written & (across > between(-1, -0.6, count)) & (across < ends)
    return 1 - ink * clouds(count, side, (0, 1))


def _shuffled(radiographs: Tensor) -> Tensor:
    """The right textures in the wrong places."""
    side = radiographs.shape[-1]
    tiles = functional.unfold(radiographs, side // 4, stride=side // 4)
    order = torch.rand(len(tiles), 1, tiles.shape[2]).argsort(2).expand_as(tiles)
    return functional.fold(tiles.gather(2, order), side, side // 4, stride=side // 4)
