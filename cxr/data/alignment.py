"""Lays pairs of square pictures over each other and measures how well their detail agrees.

Arrays are batches, and filters are matrices applied to both axes, so the work is done by BLAS.
"""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d

# The share of each side that is compared; two copies, each cropped by 5% a side, have it in common.
_COMPARED = 0.875
_MAX_WARP = 0.2
# Detail weaker than this, in grey levels, may be rounding and is not amplified.
_NOISE_FLOOR = 0.5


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


def align(first: np.ndarray, second: np.ndarray, warps: np.ndarray, steps: int) -> np.ndarray:
    """Improve `warps` by Gauss-Newton steps. A warp is the shift and stretch of rows, then of columns."""
    count, side, _ = first.shape
    grid = _grid(side)[1:-1]
    for _ in range(steps):
        down, across, difference = _mismatch(*overlay(first, second, warps))
        slopes = np.stack([down, down * grid[:, None], across, across * grid], axis=1).reshape(count, 4, -1)
        slopes *= side  # from pixels to half sides, with both pictures moving
        curvature = slopes @ slopes.transpose(0, 2, 1) + np.eye(4, dtype=np.float32)  # solvable when blank
        step = np.linalg.solve(curvature, slopes @ difference.reshape(count, -1, 1))
        warps = (warps + step[..., 0]).clip(-_MAX_WARP, _MAX_WARP)
    return warps


def overlay(first: np.ndarray, second: np.ndarray, warps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middles of both. Each moves half the way, so neither is favoured."""
    return _warped(first, warps), _warped(second, -warps)


def correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    product, own, others = (np.einsum("nij,nij->n", a, b) for a, b in ((one, other), (one, one), (other, other)))
    return np.asarray(product / np.sqrt(own * others + 1))


def bending(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The median shift, in pixels, that 4×4 cells still want: a copy is rigid, but a patient breathes."""
    down, across, difference = _mismatch(one, other)
    count, cell = len(one), down.shape[-1] // 4

    def by_cell(values: np.ndarray) -> np.ndarray:
        cells = values[:, : 4 * cell, : 4 * cell].reshape(count, 4, cell, 4, cell)
        return cells.swapaxes(2, 3).reshape(count, 16, cell * cell)

    slopes = np.stack([by_cell(down), by_cell(across)], axis=2)
    curvature = slopes @ slopes.swapaxes(2, 3) + 2 * np.eye(2)  # holds cells without detail still
    shifts = np.linalg.solve(curvature, slopes @ by_cell(difference)[..., None])
    return np.asarray(np.median(np.linalg.norm(shifts[..., 0], axis=2), axis=1))


def _mismatch(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean picture's slopes, down and across, and the difference that a shift would have to explain."""
    both = (one + other) / 4
    down, across = both[:, 2:, 1:-1] - both[:, :-2, 1:-1], both[:, 1:-1, 2:] - both[:, 1:-1, :-2]
    return down, across, (other - one)[:, 1:-1, 1:-1]


def _grid(side: int) -> np.ndarray:
    """The compared pixels' places, in half sides from the centre."""
    count = round(side * _COMPARED)
    return (np.arange(count, dtype=np.float32) - (count - 1) / 2) / (side / 2)


def _warped(pictures: np.ndarray, warps: np.ndarray) -> np.ndarray:
    side = pictures.shape[-1]
    shift, stretch = warps[:, 0::2, None], warps[:, 1::2, None]
    positions = (_grid(side) * (1 + stretch) + shift + 1) * (side / 2) - 0.5
    weights = np.maximum(1 - np.abs(positions[..., None] - np.arange(side, dtype=np.float32)), 0)
    return np.asarray(weights[:, 0] @ pictures @ weights[:, 1].transpose(0, 2, 1))
