"""Finds pictures that are the same radiograph: resized, recompressed, cropped, re-toned, mirrored, turned or inverted.

A place or a direction is the complex number `down + 1j * across`. So an anticlockwise turn multiplies it by a phase,
and the mirror conjugates it.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cxr.audit.alignment import align, bending, correlation, detail, filtered, gaussian, overlay, shrunk, turning
from cxr.process.memo import memoised

_THUMBNAIL = 56
_RINGS = (3, 9, 15, 21)  # radii, in thumbnail pixels
_CELL_SIGMA = 3
_ANGLES = np.radians(np.arange(360))
_TILT_STEP = np.radians(4)  # coarse, so that a pair keeps its tilt, and its verdict, as the set grows
_TEMPLATE_SAMPLE = 256
_CLOSE_FIT = 0.8  # a pose that fits this well, as a share of the best, may be the best for a copy
_DIMENSIONS = 64
_NEIGHBOURS = 5
_PAIRS_IN_A_SMALL_SET = 2000  # whitening learns little from few pictures, so more neighbours are tried
_BENDING_WEIGHT = 3
_BATCH = 32
_PIXELS_IN_A_BATCH = 100_000  # larger pictures are aligned fewer at a time


class Pictures(Protocol):
    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class _Level(NamedTuple):
    side: int
    max_steps: int
    min_score: float


# Chests look alike at a coarse level, so only the last decides. The others save work and start it off.
_LEVELS = (_Level(28, 5, 0.84), _Level(56, 3, 0.86), _Level(112, 2, 0.65))


class _Harmonics(NamedTuple):
    """Edge directions on rings, as Fourier series."""

    weights: np.ndarray  # from the pixels of a half-size thumbnail to the terms of one series
    orders: np.ndarray  # a turn advances each term's phase by this multiple of its angle
    signed: np.ndarray  # inversion negates these terms


class _Views(NamedTuple):
    """Ways to stand pictures like the rest of their set. The best for each picture come first, in order."""

    pictures: np.ndarray
    angles: np.ndarray
    inverted: np.ndarray


class _Candidates(NamedTuple):
    pairs: np.ndarray
    poses: np.ndarray  # (quarter turns, then mirrored, inverted), which make the second like the first
    tilts: np.ndarray  # the turn that remains, in steps


class PairMemory(NamedTuple):
    """A file for the verdicts on pairs, which depend on nothing but the two pictures and their pose."""

    file: Path
    pictures: list[str]  # a hash for each of the rows


def near_duplicates(
    pixels: Pictures, rows: np.ndarray, new: int | None = None, memory: PairMemory | None = None
) -> list[tuple[int, int, float]]:
    """Sorted `(i, j, score)` for near-duplicates among `pixels[rows]`, where `i < j` are positions in `rows`.

    `pixels` is uint8 (M, 224, 224) and is read a few pictures at a time, so it may be memory-mapped.
    With `new`, only the copies of that many pictures, from the first, are looked for.
    """
    if len(rows) < 2:
        return []
    thumbnails = np.empty((len(rows), _THUMBNAIL, _THUMBNAIL), np.uint8)
    for batch in _batches(len(rows)):
        thumbnails[batch] = np.rint(shrunk(pixels[rows[batch]], _THUMBNAIL))
    # Working in an order given by content makes even the rounding independent of the caller's order.
    order = np.argsort(thumbnails.reshape(len(rows), -1).view(f"S{_THUMBNAIL**2}")[:, 0])
    thumbnails, rows = thumbnails[order], rows[order]

    views, even, odd = _described(thumbnails)
    coarsest = np.empty((len(rows), _LEVELS[0].side, _LEVELS[0].side), np.float32)
    for batch in _batches(len(rows)):
        coarsest[batch] = detail(shrunk(thumbnails[batch], _LEVELS[0].side))

    def detail_of(pictures: np.ndarray, side: int) -> np.ndarray:
        if side == _LEVELS[0].side:
            return np.asarray(coarsest[pictures])
        return detail(shrunk(thumbnails[pictures] if side <= _THUMBNAIL else pixels[rows[pictures]], side))

    def scores_of(candidates: _Candidates) -> np.ndarray:
        if memory is None:
            return _scores(candidates, detail_of)
        about = np.column_stack([order[candidates.pairs], candidates.poses, candidates.tilts]).tolist()
        keys = [f"{memory.pictures[i][:16]}{memory.pictures[j][:16]}{''.join(map(str, how))}" for i, j, *how in about]
        return memoised(
            memory.file, keys, lambda at: [_scores(_Candidates(*(own[at] for own in candidates)), detail_of)]
        )[0]

    found: dict[tuple[int, int], float] = {}
    groups, searching = np.arange(len(rows), dtype=np.int32), order < (new or len(rows))
    while searching.any():
        queries = np.flatnonzero(searching[views.pictures])
        ends, mirrored = _shortlist(even, odd, queries, groups[views.pictures], len(rows))
        candidates = _candidates(views, ends, mirrored)
        scores = scores_of(candidates)
        pairs, scores = candidates.pairs[scores > 0], scores[scores > 0]
        for (i, j), score in zip(np.sort(order[pairs], axis=1).tolist(), scores.tolist(), strict=True):
            found[i, j] = max(score, found.get((i, j), score))  # a symmetric picture matches in two poses
        # Many copies fill each other's shortlists and hide further ones, so a group that grew large looks again.
        former, groups = groups, _joined(groups, pairs)
        size = np.bincount(groups)[groups]
        searching = size > np.maximum(np.bincount(former)[former], _NEIGHBOURS)
    return sorted((i, j, score) for (i, j), score in found.items())


def _described(thumbnails: np.ndarray) -> tuple[_Views, np.ndarray, np.ndarray]:
    """The pictures' views, and the two parts of each view's signature."""
    edges = np.concatenate([_edge_directions(thumbnails[batch]) for batch in _batches(len(thumbnails))])
    views = _views(edges)
    upright = np.empty((len(views.pictures), edges.shape[1]), edges.dtype)
    for batch in _batches(len(upright), 256):
        upright[batch] = _turned(edges[views.pictures[batch]], views.angles[batch], views.inverted[batch])
    return views, *_signatures(upright, len(edges))


def _joined(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    links = coo_array((np.ones(len(pairs)), tuple(groups[pairs].T)), shape=(groups.max() + 1,) * 2)
    return np.asarray(connected_components(links, directed=False)[1][groups])


def _scores(candidates: _Candidates, detail_of: Callable[[np.ndarray, int], np.ndarray]) -> np.ndarray:
    """0 for a pair that does not agree at every level."""
    pairs, poses, tilts = candidates
    warps, left = turning(tilts * _TILT_STEP), np.arange(len(pairs))
    for level in _LEVELS:
        scores = np.empty(len(pairs), np.float32)
        for batch in _batches(len(pairs), _PIXELS_IN_A_BATCH // level.side**2):
            first, second = (detail_of(member, level.side) for member in pairs[batch].T)
            second = _posed(second, poses[batch])
            warps[batch] = align(first, second, warps[batch], level.max_steps)
            one, other = overlay(first, second, warps[batch])
            scores[batch] = correlation(one, other)
            if level is _LEVELS[-1]:
                scores[batch] -= _BENDING_WEIGHT * bending(one, other)
        alike = scores >= level.min_score
        pairs, poses, warps, scores, left = pairs[alike], poses[alike], warps[alike], scores[alike], left[alike]
    return np.bincount(left, scores, len(tilts)).astype(np.float32)


def _batches(count: int, size: int = _BATCH) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _posed(details: np.ndarray, poses: np.ndarray) -> np.ndarray:
    posed = np.empty_like(details)
    for quarters, mirrored, inverted in set(map(tuple, poses.tolist())):
        these = (poses == (quarters, mirrored, inverted)).all(axis=1)
        turned = np.rot90(details[these], quarters, axes=(1, 2))
        posed[these] = (turned[:, :, ::-1] if mirrored else turned) * (-1 if inverted else 1)
    return posed


def _candidates(views: _Views, ends: np.ndarray, mirrored: np.ndarray) -> _Candidates:
    """From pairs of views to distinct pairs of pictures, each with the difference between its views."""
    first, second = np.take_along_axis(ends, np.argsort(views.pictures[ends], axis=1), axis=1).T
    handedness = np.where(mirrored, -1, 1)
    turn = views.angles[second] - handedness * views.angles[first]
    quarters = np.rint(turn / (np.pi / 2)).astype(np.intp)
    tilts = handedness * (quarters * np.pi / 2 - turn)
    inverted = views.inverted[first] != views.inverted[second]
    candidates = np.column_stack([quarters % 4, mirrored, inverted, views.pictures[first], views.pictures[second]])
    candidates, kept = np.unique(candidates, axis=0, return_index=True)  # by pose, so a batch holds few
    return _Candidates(candidates[:, 3:], candidates[:, :3], np.rint(tilts[kept] / _TILT_STEP).astype(np.intp))


@cache
def _harmonics() -> _Harmonics:
    axis = np.arange(0, _THUMBNAIL, 2) - (_THUMBNAIL - 2) / 2
    places = (axis[:, None] + 1j * axis).reshape(-1, 1)
    around = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    weights, frequencies = [], []
    for radius in _RINGS:
        cells = np.exp(-(np.abs(places - radius * np.exp(1j * around)) ** 2) / (2 * _CELL_SIGMA**2))
        highest = round(2 * radius / _CELL_SIGMA)  # the cells blur away the rest
        frequencies.append(np.arange(-highest, highest + 1))
        waves = np.exp(-1j * np.outer(around, frequencies[-1])) / len(around)
        weights.append(cells / cells.sum(axis=0) @ waves * np.sqrt(radius))  # a longer ring holds more cells
    frequency = np.concatenate(frequencies)
    orders, signed = np.concatenate([1 - frequency, 2 - frequency]), np.repeat([True, False], len(frequency))
    return _Harmonics(np.hstack(weights).astype(np.complex64), orders, signed)


def _edge_directions(thumbnails: np.ndarray) -> np.ndarray:
    """Mean direction of the edges in soft cells around rings. A tone curve changes none, and a small crop little."""
    smooth = filtered(thumbnails.astype(np.float32), gaussian(_THUMBNAIL, 0.7))
    down, across = np.gradient(smooth, axis=(1, 2))
    strength = np.sqrt(down * down + across * across + 0.3)
    down, across = down / strength, across / strength
    # The second is the direction squared, in which the two sides of a rib add up instead of cancelling.
    fields = ((down, across), (down * down - across * across, 2 * down * across))
    halved = (shrunk(real, _THUMBNAIL // 2) + 1j * shrunk(imaginary, _THUMBNAIL // 2) for real, imaginary in fields)
    return np.hstack([field.reshape(len(field), -1) @ _harmonics().weights for field in halved])


def _turned(edges: np.ndarray, angles: np.ndarray, inverted: np.ndarray) -> np.ndarray:
    """The edge directions that the pictures would have after a turn, and an inversion where asked."""
    _, orders, signed = _harmonics()
    phases = np.outer(angles, orders).astype(np.float32)
    turned = edges * (np.cos(phases) + 1j * np.sin(phases))
    return np.asarray(np.negative(turned, out=turned, where=inverted[:, None] & signed))


def _every_pose(template: np.ndarray) -> np.ndarray:
    """A matrix that takes edge directions, seen as floats, to their fit at each angle, plain and then inverted."""
    poses = _turned(template, -np.tile(_ANGLES, 2), np.repeat([False, True], len(_ANGLES)))
    return poses.view(np.float32).T


def _template(edges: np.ndarray) -> np.ndarray:
    """The set's mean picture once all stand alike. It is real, so symmetric, and fits a mirror image as well."""
    sample = edges[:: -(-len(edges) // _TEMPLATE_SAMPLE)]

    def refined(template: np.ndarray) -> np.ndarray:
        for _ in range(3):
            inverted, angle = np.divmod((sample.view(np.float32) @ _every_pose(template)).argmax(axis=1), len(_ANGLES))
            template = _turned(sample, _ANGLES[angle], inverted == 1).real.mean(axis=0)
        return template

    # The plain mean would cancel in a set of mixed poses. The most symmetric pictures show where the axis is.
    starts = sample[np.argsort(np.linalg.norm(sample.imag, axis=1) - np.linalg.norm(sample.real, axis=1))[:3]]
    return max((refined(start.real) for start in starts), key=lambda template: float(template @ template))


def _views(edges: np.ndarray) -> _Views:
    """Each picture's best fit to the template, then any other peak that comes close, as in a lateral or a CT slice."""
    every_pose = _every_pose(_template(edges))
    best, others = [], []
    for batch in _batches(len(edges), 256):
        fits = (edges[batch].view(np.float32) @ every_pose).reshape(-1, 2, len(_ANGLES))
        peaks = (fits > np.roll(fits, 1, axis=2)) & (fits >= np.roll(fits, -1, axis=2))
        peaks &= fits > _CLOSE_FIT * fits.max(axis=(1, 2), keepdims=True)
        top = (np.arange(len(fits)), *np.divmod(fits.reshape(len(fits), -1).argmax(axis=1), len(_ANGLES)))
        peaks[top] = False
        offset = np.array([batch.start, 0, 0])
        best.append(np.column_stack(top) + offset)
        others.append(np.argwhere(peaks) + offset)
    pictures, inverted, angle = np.concatenate(best + others).T
    return _Views(pictures, _ANGLES[angle], inverted == 1)


def _signatures(upright: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The two parts of unit vectors: what a mirror keeps, and what it negates.

    They are whitened over the first `count` and their mirror images, so that what all chests share counts for little.
    """
    parts = []
    for part in (upright.real - upright.real[:count].mean(axis=0), np.ascontiguousarray(upright.imag)):
        variances, axes = np.linalg.eigh(part[:count].T @ part[:count] / count)
        # Without the floor, a small set's whitening would magnify the very difference between two copies.
        floor = variances.mean() + 1e-6
        parts.append(part @ (axes / np.sqrt(variances.clip(0) + floor))[:, -_DIMENSIONS // 2 :])
    length = np.linalg.norm(np.hstack(parts), axis=1, keepdims=True) + 1e-9
    return parts[0] / length, parts[1] / length


def _shortlist(
    even: np.ndarray, odd: np.ndarray, queries: np.ndarray, groups: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each queried view with its nearest among the first `count` outside its group, and whether mirrored.

    This is the only quadratic step.
    """
    neighbours = min(max(_NEIGHBOURS, _PAIRS_IN_A_SMALL_SET // count), count - 1)
    nearest = np.empty((len(queries), neighbours), np.intp)
    for batch in _batches(len(queries), 128):
        similarity = odd[queries[batch]] @ odd[:count].T
        np.abs(similarity, out=similarity)  # the better of plain and mirrored
        similarity += even[queries[batch]] @ even[:count].T
        similarity[groups[queries[batch], None] == groups[:count]] = -np.inf
        each = np.arange(len(similarity))
        for rank in range(neighbours):  # a few passes of argmax cost less than one partition
            nearest[batch, rank] = similarity.argmax(axis=1)
            similarity[each, nearest[batch, rank]] = -np.inf
    shared, handed = (np.einsum("nd,nkd->nk", part[queries], part[nearest]) for part in (even, odd))
    both = np.stack([shared + handed, shared - handed], axis=2)
    # Where both ways round are near enough for the list, both go on it, and the fine detail decides.
    furthest = both.max(axis=2).min(axis=1)[:, None, None] if neighbours < count - 1 else -np.inf
    outside = groups[nearest] != groups[queries, None]  # false only when too few pictures are left outside
    query, neighbour, mirrored = np.nonzero((both >= furthest) & outside[..., None])
    return np.column_stack([queries[query], nearest[query, neighbour]]), mirrored == 1
