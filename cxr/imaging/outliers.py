"""Keeps hot pixels, dead lines and saturated markers from setting a picture's range."""

import numpy as np

from cxr.imaging.decoding import thinned

_TAIL = 0.05  # the share of the pixels at each end that is not counted as the bulk
_FEWEST_BULK_LEVELS = 16  # a bulk of fewer is a flat background, and what stands out from it is the picture
# An empty stretch of grey levels sets outliers apart if it is this wide, as a share of the range before it.
# Lead letters are rightly far brighter than bone, while little is rightly darker than air.
_BRIGHT_GAP, _DARK_GAP = 0.9, 0.5
_REACH = 5  # in widths of the bulk: nothing belongs further out, gap or no gap
# Blurred or scattered outliers leave no one clear gap, so the picture is taken to end sooner.
_BLURRED_GAP, _BLURRED_REACH = 0.05, 0.4
_CLEAR_GAP = 4  # times as wide as any gap within the picture


def clip_outliers(values: np.ndarray, outside: np.ndarray | None, inverted: bool = False) -> np.ndarray:
    """Far outliers get the brightest or darkest value of the rest. Without any, `values` comes back untouched."""
    inside, sample = (
        (values, thinned(values)) if outside is None else (values[~outside], thinned(values)[~thinned(outside)])
    )
    sample = np.sort(sample, axis=None, kind="stable" if sample.itemsize <= 2 else None)  # a radix sort for those
    # A saturated or dead band may be wider than the tail.
    between = sample[(sample > sample[:1]) & (sample < sample[-1:])]
    if between.size > sample.size / 2:
        reach = float(between[-1]) - float(between[0])
        sample = sample[(sample >= float(between[0]) - reach) & (sample <= float(between[-1]) + reach)]
    tail = int(_TAIL * sample.size)
    bulk = sample[tail : sample.size - tail]
    if np.count_nonzero(bulk[1:] != bulk[:-1]) < _FEWEST_BULK_LEVELS:
        return values

    low, high = float(bulk[0]), float(bulk[-1])
    low_gap, high_gap = (_BRIGHT_GAP, _DARK_GAP) if inverted else (_DARK_GAP, _BRIGHT_GAP)
    floor, ceiling = extremes = float(inside.min()), float(inside.max())
    if ceiling - high > high_gap * (high - low):
        ceiling = _last_level(np.unique(inside[inside >= bulk[-1]]).astype(float), low, high_gap)
    if low - floor > low_gap * (high - low):
        floor = -_last_level(-np.unique(inside[inside <= bulk[0]]).astype(float)[::-1], -high, low_gap)
    if (floor, ceiling) == extremes:
        return values
    clipped = np.asarray(values.clip(values.dtype.type(floor), values.dtype.type(ceiling)))
    return clipped if outside is None else np.where(outside, values, clipped)


def _last_level(levels: np.ndarray, bulk_start: float, widest_gap: float) -> float:
    """The last of `levels`, which rise from the end of the bulk, that still belongs to the picture."""
    gaps = np.diff(levels, append=np.inf)

    def last_before(gap: float, reach: float) -> int:
        limit = levels[0] + reach * (levels[0] - bulk_start)
        return int(np.argmax((gaps > gap * (levels - bulk_start)) | (levels + gaps > limit)))

    last = last_before(widest_gap, _REACH)
    others = max(_CLEAR_GAP * gaps[:last].max(initial=0), gaps[last + 1 : -1].max(initial=0))
    is_clear = gaps[last] > max(widest_gap * (levels[last] - bulk_start), others)
    return float(levels[last if is_clear else last_before(_BLURRED_GAP, _BLURRED_REACH)])
