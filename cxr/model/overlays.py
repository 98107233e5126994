"""A map of evidence, drawn over its radiograph."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cxr.files import replacing
from cxr.labels.folders import OVERLAY_ENDING
from cxr.model.predictor import Model

LONGEST_SIDE = 768
OPACITY = 0.55


def overlay(grey: NDArray[np.uint8], heat: NDArray[np.float32]) -> NDArray[np.uint8]:
    """From clear through red to yellow."""
    sized = Image.fromarray(heat).resize(grey.shape[::-1], Image.Resampling.BICUBIC)
    strength = np.asarray(sized).clip(0, 1)[..., None]
    colour = np.concatenate([np.ones_like(strength), (2 * strength - 1).clip(0), np.zeros_like(strength)], axis=2)
    return np.asarray(grey[..., None] + OPACITY * strength * (255 * colour - grey[..., None]), np.uint8)


def write_overlays(model: Model, source: Path, stem: Path) -> None:
    """As `STEM.gradcam.png`, or with several findings as `STEM.FINDING.gradcam.png` for each."""
    image, points = model.read(source), model.spec.findings
    picture = Image.fromarray(np.rint(image.pixels * 255).astype(np.uint8))
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    for point, heat in zip(points, model.explanations(model.stored(image)[None], points)[0], strict=True):
        name = stem.name + f".{point.finding}" * model.spec.has_several + OVERLAY_ENDING
        with replacing(stem.with_name(name)) as draft:
            Image.fromarray(overlay(np.asarray(picture), heat)).save(draft, "PNG", compress_level=1)
