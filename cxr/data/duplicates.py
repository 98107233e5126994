"""Finds pictures that are the same radiograph, resized, recompressed, cropped or changed in tone."""

from typing import NamedTuple

import numpy as np

from cxr.data.alignment import align, bending, correlation, detail, filtered, gaussian, overlay, shrunk

_THUMBNAIL = 56
_DIMENSIONS = 64
_NEIGHBOURS = 5
_PAIRS_IN_A_SMALL_SET = 2000  # whitening learns little from few pictures, so more neighbours are tried
_BATCH = 32


class _Level(NamedTuple):
    side: int
    steps: int
    min_score: float


# Chests look alike at a coarse level, so only the last decides. The others save work and start it off.
_LEVELS = (_Level(28, 4, 0.85), _Level(56, 2, 0.86), _Level(112, 2, 0.65))


def near_duplicates(pixels: np.ndarray, rows: np.ndarray) -> list[tuple[int, int, float]]:
    """Sorted `(i, j, score)` for near-duplicates among `pixels[rows]`, where `i < j` are positions in `rows`.

    `pixels` is uint8 (M, 224, 224) and is read a few pictures at a time, so it may be memory-mapped.
    """
    if len(rows) < 2:
        return []
    thumbnails = np.empty((len(rows), _THUMBNAIL, _THUMBNAIL), np.uint8)
    for batch in _batches(len(rows)):
        thumbnails[batch] = np.rint(shrunk(pixels[rows[batch]], _THUMBNAIL))
    # Working in an order given by content makes even the rounding independent of the caller's order.
    order = np.argsort(thumbnails.reshape(len(rows), -1).view(f"S{_THUMBNAIL**2}")[:, 0])
    thumbnails = thumbnails[order]

    pairs = _shortlist(_signatures(thumbnails))
    warps = np.zeros((len(pairs), 4), np.float32)
    for level in _LEVELS:
        source, index = (thumbnails, pairs) if level.side <= _THUMBNAIL else (pixels, rows[order][pairs])
        scores = np.empty(len(pairs), np.float32)
        for batch in _batches(len(pairs)):
            first, second = (detail(shrunk(source[member], level.side)) for member in index[batch].T)
            warps[batch] = align(first, second, warps[batch], level.steps)
            one, other = overlay(first, second, warps[batch])
            scores[batch] = correlation(one, other) - (bending(one, other) if level is _LEVELS[-1] else 0)
        alike = scores >= level.min_score
        pairs, warps, scores = pairs[alike], warps[alike], scores[alike]
    positions = np.sort(order[pairs], axis=1).tolist()
    return sorted((i, j, score) for (i, j), score in zip(positions, scores.tolist(), strict=True))


def _batches(count: int, size: int = _BATCH) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _signatures(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors, whitened over the set so that what all its chests share counts for little."""
    fields = np.concatenate([_edge_directions(thumbnails[batch]) for batch in _batches(len(thumbnails))])
    fields -= fields.mean(axis=0)
    variances, axes = np.linalg.eigh(fields.T @ fields / len(fields))
    # Without the floor, a small set's whitening would magnify the very difference between two copies.
    floor = variances.mean() + 1e-6
    signatures = fields @ (axes / np.sqrt(variances.clip(0) + floor))[:, -_DIMENSIONS:]
    return np.asarray(signatures / (np.linalg.norm(signatures, axis=1, keepdims=True) + 1e-9))


def _edge_directions(thumbnails: np.ndarray) -> np.ndarray:
    """Mean direction of the edges in 8×8 soft cells. A tone curve changes none, and a small crop little."""
    smooth = filtered(thumbnails.astype(np.float32), gaussian(_THUMBNAIL, 0.7))
    down, across = np.gradient(smooth, axis=(1, 2))
    strength = np.sqrt(down * down + across * across + 0.3)
    down, across = down / strength, across / strength
    cells = gaussian(_THUMBNAIL, 3)[7:50:6]
    channels = (down, across, across * across - down * down, 2 * down * across)
    return np.stack([filtered(channel, cells) for channel in channels], axis=1).reshape(len(thumbnails), -1)


def _shortlist(signatures: np.ndarray) -> np.ndarray:
    """Each picture with its nearest neighbours, as distinct pairs. The only quadratic step."""
    count = len(signatures)
    neighbours = min(max(_NEIGHBOURS, _PAIRS_IN_A_SMALL_SET // count), count - 1)
    nearest = np.empty((count, neighbours), np.intp)
    for batch in _batches(count, 256):
        similarity = signatures[batch] @ signatures.T
        each = np.arange(len(similarity))
        similarity[each, each + batch.start] = -np.inf
        for rank in range(neighbours):  # a few passes of argmax cost less than one partition
            nearest[batch, rank] = similarity.argmax(axis=1)
            similarity[each, nearest[batch, rank]] = -np.inf
    pairs = np.column_stack([np.repeat(np.arange(count), neighbours), nearest.ravel()])
    return np.unique(np.sort(pairs, axis=1), axis=0)
