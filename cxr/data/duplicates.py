"""Finds pictures that are the same radiograph after resizing, recompression or a change of contrast."""

import numpy as np
from PIL import Image
from scipy import ndimage


def near_duplicates(pixels: np.ndarray, rows: np.ndarray) -> list[tuple[int, int, float]]:
    """Pairs `(i, j, score)` of positions in `rows`, with `i < j`, sorted."""
    details = np.zeros((len(rows), 64 * 64), np.float32)
    for position, row in enumerate(rows):
        small = np.asarray(
            Image.fromarray(pixels[row]).resize((64, 64), Image.Resampling.BILINEAR), np.float32
        )
        detail = (small - ndimage.gaussian_filter(small, 2)).ravel()
        details[position] = detail / max(float(np.linalg.norm(detail)), 1e-6)
    scores = np.triu(details @ details.T, 1)
    return [(int(i), int(j), float(scores[i, j])) for i, j in np.argwhere(scores > 0.9)]
