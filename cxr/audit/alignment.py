"""Lays pairs of square pictures over each other and measures how well their detail agrees.

Arrays are batches, and filters are matrices applied to both axes, so the work is done by BLAS. A place is
(down, across) in half sides from the centre, and a warp is the 2×3 matrix that takes (down, across, 1) to its shift.
"""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d

# The share of each side that is compared; two copies, each cropped by 5% a side, have it in common.
_COMPARED = 0.875
_MAX_WARP = 0.45  # allows a turn of 45 degrees, which is all that quarter turns leave
_SETTLED = 0.5  # after a step of fewer pixels than this, another would gain little
# Detail weaker than this, in grey levels, may be rounding and is not amplified.
_NOISE_FLOOR = 0.5
_CELLS = 6  # a side
_MENDED_BY_CHANCE = 0.036  # about the share of a rigid copy's mismatch that the cells' shifts fit


@cache
def gaussian(side: int, sigma: float) -> np.ndarray:
    matrix = gaussian_filter1d(np.eye(side, dtype=np.float32), sigma, axis=0, mode="nearest")
    return np.asarray(matrix)


def filtered(pictures: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.asarray(matrix @ pictures @ np.ascontiguousarray(matrix.T))


def shrunk(pictures: np.ndarray, side: int) -> np.ndarray:
    """Block means, for a `side` that divides the pictures' own."""
    factor = pictures.shape[-1] // side
    rows = sum(pictures[:, start::factor].astype(np.float32) for start in range(factor))
    return np.asarray(sum(np.asarray(rows)[:, :, start::factor] for start in range(factor)) / factor**2)


def detail(pictures: np.ndarray) -> np.ndarray:
    """The finest band, equally strong everywhere: tone drops out, and a marker or frame counts little."""
    side = pictures.shape[-1]
    smooth = filtered(pictures, gaussian(side, 0.7))
    band = smooth - filtered(smooth, gaussian(side, 1.2))
    return np.asarray(band / np.sqrt(filtered(band * band, gaussian(side, 2)) + _NOISE_FLOOR**2))


def align(first: np.ndarray, second: np.ndarray, warps: np.ndarray, max_steps: int) -> np.ndarray:
    """Improve `warps` by Gauss-Newton steps. They can shear, as a turned oblong does when it is squashed square."""
    side = first.shape[-1]
    # Times the side: from pixels to half sides, with both pictures moving.
    places = _places(side)[:, 1:-1, 1:-1].reshape(3, -1) * side
    warps, moving = warps.copy(), np.arange(len(warps))
    for _ in range(max_steps):
        count = len(moving)
        down, across, difference = _mismatch(*overlay(first, second, warps[moving]))
        slopes = (np.stack([down, across], axis=1).reshape(count, 2, 1, -1) * places).reshape(count, 6, -1)
        curvature = slopes @ slopes.transpose(0, 2, 1) + np.eye(6, dtype=np.float32)  # solvable when blank
        step = np.linalg.solve(curvature, slopes @ difference.reshape(count, -1, 1)).reshape(count, 2, 3)
        warps[moving] = (warps[moving] + step).clip(-_MAX_WARP, _MAX_WARP)
        unsettled = np.abs(step).max(axis=(1, 2)) * side > _SETTLED
        if not unsettled.any():
            break
        first, second, moving = first[unsettled], second[unsettled], moving[unsettled]
    return warps


def turning(angles: np.ndarray) -> np.ndarray:
    """The warps that fit a second picture which is the first turned anticlockwise by `angles`, in radians."""
    return np.asarray(np.tan(angles / 2)[:, None, None] * [[0, 1, 0], [-1, 0, 0]], np.float32)


def overlay(first: np.ndarray, second: np.ndarray, warps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middles of both. Each moves half the way, so neither is favoured, and a turn's empty corners stay out."""
    return _warped(first, warps), _warped(second, -warps)


def correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("nij,nij->n", one, other) / np.sqrt(_energy(one) * _energy(other) + 1))


def bending(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The mismatch that shifting each cell would mend, relative to the detail: a copy is rigid, but a patient breathes.

    Shifts also mend a little of any noise. That much is taken off, so a heavily compressed copy does not seem bent.
    """
    down, across, difference = _mismatch(one, other)
    count, cell = len(one), down.shape[-1] // _CELLS

    def by_cell(values: np.ndarray) -> np.ndarray:
        cells = values[:, : _CELLS * cell, : _CELLS * cell].reshape(count, _CELLS, cell, _CELLS, cell)
        return cells.swapaxes(2, 3).reshape(count, _CELLS**2, cell * cell)

    slopes = np.stack([by_cell(down), by_cell(across)], axis=2)
    curvature = slopes @ slopes.swapaxes(2, 3) + 2 * np.eye(2)  # holds cells without detail still
    pull = slopes @ by_cell(difference)[..., None]
    mended = (pull * np.linalg.solve(curvature, pull)).sum(axis=(1, 2, 3))
    by_chance = _MENDED_BY_CHANCE * _energy(difference)
    return np.asarray(np.sqrt((mended - by_chance).clip(0) / (_energy(one) + _energy(other) + 1)))


def _energy(pictures: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("nij,nij->n", pictures, pictures))


def _mismatch(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean picture's slopes, down and across, and the difference that a shift would have to explain."""
    both = (one + other) / 4
    down, across = both[:, 2:, 1:-1] - both[:, :-2, 1:-1], both[:, 1:-1, 2:] - both[:, 1:-1, :-2]
    return down, across, (other - one)[:, 1:-1, 1:-1]


@cache
def _places(side: int) -> np.ndarray:
    """(down, across, 1) for each compared pixel."""
    count = round(side * _COMPARED)
    grid = (np.arange(count) - (count - 1) / 2) / (side / 2)
    return np.array([*np.meshgrid(grid, grid, indexing="ij"), np.ones((count, count))], np.float32)


def _warped(pictures: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Bilinear samples, which are zero beyond the edge."""
    count, side, _ = pictures.shape
    width = side + 3
    padded = np.zeros((count, width, width), np.float32)
    padded[:, 1:-2, 1:-2] = pictures
    to_pixels = (warps + np.eye(2, 3, dtype=np.float32)) * (side / 2)
    to_pixels[:, :, 2] += (side + 1) / 2
    places = _places(side)
    positions = (to_pixels.swapaxes(0, 1) @ places.reshape(3, -1)).clip(0, side + 1)
    whole = np.floor(positions)
    down, across = positions - whole
    corner = (whole[0] * width + whole[1]).astype(np.intp) + np.arange(count)[:, None] * width**2
    top, top_right, bottom, bottom_right = (padded.ravel()[step:].take(corner) for step in (0, 1, width, width + 1))
    top += (top_right - top) * across
    bottom += (bottom_right - bottom) * across
    top += (bottom - top) * down
    return np.asarray(top.reshape(count, *places.shape[1:]))
