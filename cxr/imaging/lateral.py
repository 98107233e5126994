"""A fixed rule that tells a lateral chest radiograph from a frontal one by its pixels.

A frontal chest has an axis: a bright column, about which ribs and chest wall mirror each other. A lateral has none,
and its middle is a dark field between bright shoulders and a bright abdomen. Only the directions of edges count, so
tone hardly matters. `xp` is numpy or torch, which lets an exported graph hold the very same rule.
"""

from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a tensor on the CPU, as `xp` says

LIMIT = 0.17  # of axis less dark field, which is about 0.05 for a lateral and 0.5 for a frontal
# Other pictures lack an axis too, and these limits keep most of them from being called lateral.
LEAST_DARK_FIELD = 0.03
MOST_IMBALANCE = 0.9  # between left and right, in standard deviations. A frontal with one white lung has more
MOST_OTHER_AXIS = 0.4  # of the picture turned sideways, or inverted
MOST_GRAIN = 0.45  # in standard deviations. Noise and print have more

SIDE, GRID = 64, 32  # of the picture whose edges are found, and of the tilted grids on which they are compared
TILTS = np.deg2rad(np.arange(-18, 19, 6))[:, None, None]
AXES = np.arange(10, 21.5, 0.5)  # columns of the grid: its middle third
COLUMN = 3  # half the mediastinum's width, on the grid
FAINT_EDGE = 0.025  # in standard deviations of the picture a pixel


def looks_lateral(pixels: Array, xp: ModuleType = np) -> Array:
    """Stored pixels (N, 224, 224) to N booleans. It needs about 0.5 MB an image, so give it batches."""
    return laterality(pixels, xp) > 0


def laterality(pixels: Array, xp: ModuleType = np) -> Array:
    """By how much each picture is within the limit, or -1 if it is something else than a lateral or a frontal."""
    images = without_borders(pixels, xp)
    images = images - images.mean((1, 2))[:, None, None]
    images = images / ((images**2).mean((1, 2))[:, None, None] ** 0.5 + 1e-3)
    blur, slope = _constant(_BLUR, xp), _constant(np.gradient(_BLUR, axis=0), xp)
    across, down = blur @ images @ slope.T, slope @ images @ blur.T
    strength = (across**2 + down**2 + FAINT_EDGE**2) ** 0.5
    across, down = across / strength, down / strength
    dark_field, lungs = _dark_field(down, xp), images[:, SIDE // 5 : SIDE * 5 // 8, SIDE // 5 : -(SIDE // 5)]
    left, right = lungs[:, :, : lungs.shape[2] // 2], lungs[:, :, lungs.shape[2] // 2 :]
    sideways, inverted = _axis(down.swapaxes(1, 2), across.swapaxes(1, 2), xp), _axis(-across, -down, xp)
    is_plausible = (
        (dark_field > LEAST_DARK_FIELD)
        & (abs((left - right).mean((1, 2))) < MOST_IMBALANCE)
        & (xp.maximum(sideways, inverted) < MOST_OTHER_AXIS)
        & (((images - blur @ images @ blur.T) ** 2).mean((1, 2)) < MOST_GRAIN**2)
    )
    return xp.where(is_plausible, LIMIT + dark_field - _axis(across, down, xp), -1)


def without_borders(pixels: Array, xp: ModuleType) -> Array:
    """Stored pixels to (N, SIDE, SIDE) from 0 to 1, leaving out the rows and columns that show nothing."""
    images = xp.asarray(pixels, dtype=xp.float32)
    images = images[:, ::2] + images[:, 1::2]
    images = images[:, :, ::2] + images[:, :, 1::2]
    # These are whole numbers, so every runtime keeps the same lines.
    steps = images[:, 1:] - images[:, :-1]
    images, apart = images[:, 1:, 1:], images.shape[1] // 4
    texture = abs(steps[:, :, 1:] - steps[:, :, :-1]) > 1  # a blank band has none, even along its edge

    def resize(lines: Array, textured: Array) -> Array:
        shaded = abs(lines[:, :, apart:] - lines[:, :, :-apart]) > 20  # 2% of white, which is more than film grain
        is_picture = (textured.sum(2) > 16) & (shaded.sum(2) > 12)  # 15% of the line, which is more than a label
        kept = xp.where(is_picture, _constant(1, xp), _constant(1e-4, xp))
        places = (kept.cumsum(1) - kept / 2) / kept.sum(1)[:, None] * SIDE
        distances = abs(places[:, None] - _constant(np.arange(SIDE)[:, None] + 0.5, xp))
        weights = (1 - distances).clip(1e-6, 1.0) * kept[:, None]
        return weights / weights.sum(2)[:, :, None]

    rows, columns = resize(images, texture), resize(images.swapaxes(1, 2), texture.swapaxes(1, 2))
    return rows @ images @ columns.swapaxes(1, 2) / (4 * 255)


def _axis(across: Array, down: Array, xp: ModuleType) -> Array:
    """The mean of mirror symmetry and bright column, at the place and tilt where it is greatest."""
    cos, sin = _constant(np.cos(TILTS) * _INSIDE, xp), _constant(np.sin(TILTS) * _INSIDE, xp)
    across, down = (part.reshape(-1, SIDE * SIDE)[:, xp.asarray(_SOURCES)] for part in (across, down))
    across, down = across * cos - down * sin, down * cos + across * sin

    slant = across * down  # a mirror changes its sign, and the edges of a frame have none
    pairs = (slant.swapaxes(2, 3) @ slant).reshape(-1, len(TILTS), GRID * GRID)
    symmetry = -(pairs @ _constant(_MIRRORED, xp)) / ((slant**2).sum((2, 3))[:, :, None] + 1e-3)

    # Over the upper rows for a film with much abdomen, or over all, where the spine shows beside a white lung.
    towards_axis = _constant(_TOWARDS_AXIS, xp)
    column = xp.maximum(across[:, :, 2 : GRID * 2 // 3].mean(2) @ towards_axis, across.mean(2) @ towards_axis)
    return xp.amax(symmetry + column, (1, 2)) / 2


def _dark_field(down: Array, xp: ModuleType) -> Array:
    """Over what share of the height the middle half of the picture darkens, and then brightens again."""
    level = down[:, :, SIDE // 4 : -SIDE // 4].mean(2).cumsum(1) / SIDE
    rise, above = level[:, None] - level[:, :, None], _constant(np.tri(SIDE), xp)
    return xp.amax(xp.minimum(xp.amax(rise * above, 2), xp.amax(rise * above.T, 2)), 1)


def _constant(values: Array, xp: ModuleType) -> Array:
    return xp.asarray(np.asarray(values, np.float32))


def _tilted_grids() -> tuple[Array, Array]:
    """For each tilt and cell: which pixel lies there, and whether any does."""
    down, across = (np.mgrid[:GRID, :GRID] + 0.5) / GRID - 0.5
    turned = np.array([down * np.cos(TILTS) - across * np.sin(TILTS), across * np.cos(TILTS) + down * np.sin(TILTS)])
    row, column = ((turned + 0.5) * SIDE).astype(np.int64).clip(0, SIDE - 1)
    return row * SIDE + column, (abs(turned) < 0.5).all(0)


_SOURCES, _INSIDE = _tilted_grids()
_GAUSSIAN = np.exp(-0.5 * (np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) / 1.2) ** 2).round(6)
_BLUR = _GAUSSIAN / _GAUSSIAN.sum(1, keepdims=True)
_OFFSETS = np.arange(GRID)[:, None] - AXES
_MIRRORED = (_OFFSETS[:, None] == -_OFFSETS).reshape(GRID * GRID, -1)
_TOWARDS_AXIS = -np.sign(_OFFSETS) * (abs(_OFFSETS) <= COLUMN) / (2 * COLUMN)
