"""A map of evidence, drawn over its radiograph, with a caption that says what it is."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from cxr.files import replacing
from cxr.imaging.reader import Radiograph
from cxr.labels.folders import OVERLAY_ENDING

if TYPE_CHECKING:
    from cxr.model.predictor import Model

LONGEST_SIDE, LEAST_WIDTH = 768, 512
OPACITY = 0.55
NOT_FOR_DIAGNOSIS = "AI result. Not for diagnosis."
LETTERS, LINE, MARGIN = 18, 24, 10  # pixels


def overlay(grey: NDArray[np.uint8], heat: NDArray[np.float32]) -> NDArray[np.uint8]:
    """From clear through red to yellow."""
    sized = Image.fromarray(heat).resize(grey.shape[::-1], Image.Resampling.BICUBIC)
    strength = np.asarray(sized).clip(0, 1)[..., None]
    colour = np.concatenate([np.ones_like(strength), (2 * strength - 1).clip(0), np.zeros_like(strength)], axis=2)
    return np.asarray(grey[..., None] + OPACITY * strength * (255 * colour - grey[..., None]), np.uint8)


def captioned_overlays(model: "Model", image: Radiograph, scores: pd.DataFrame) -> Iterator[tuple[str, Image.Image]]:
    """One for each finding. `scores` are this image's rows, as `predict` gives them."""
    picture, points = Image.fromarray(np.rint(image.pixels * 255).astype(np.uint8)), model.spec.findings
    scale = min(max(LEAST_WIDTH / picture.width, 1), LONGEST_SIDE / max(picture.size))
    grey = np.asarray(picture.resize([max(round(scale * side), 1) for side in picture.size], Image.Resampling.BICUBIC))
    heats = model.explanations(model.stored(image)[None], points)[0]
    for point, heat, row in zip(points, heats, scores.itertuples(), strict=True):
        lines = [
            f"Call: {row.prediction}",
            f"Score for {point.finding}: {score_text(row.probability, point.threshold)}, "
            f"positive from {score_text(point.threshold, row.probability)}",
            f"cxr-{model.spec.task}, version {model.version}"
            + ", trained on synthetic phantoms" * model.spec.synthetic,
            NOT_FOR_DIAGNOSIS,
        ]
        yield point.finding, _with_caption(overlay(grey, heat), lines)


def score_text(value: float, other: float) -> str:
    """With enough digits to show on which side of `other` it lies."""
    digits = next((count for count in range(2, 9) if round(value, count) != round(other, count)), 2)
    return f"{value:.{digits}f}"


def save_overlay(picture: Image.Image, stem: Path, finding: str) -> None:
    """As `STEM.gradcam.png`, or with several findings as `STEM.FINDING.gradcam.png`."""
    with replacing(stem.with_name(stem.name + f".{finding}" * bool(finding) + OVERLAY_ENDING)) as draft:
        picture.save(draft, "PNG", compress_level=1)


def _with_caption(picture: NDArray[np.uint8], lines: list[str]) -> Image.Image:
    """Under the radiograph, so that it hides nothing."""
    (top, width), font = (len(picture), max(picture.shape[1], LEAST_WIDTH)), ImageFont.load_default(LETTERS)
    lines = [part for line in lines for part in textwrap.wrap(line, int(width / (0.55 * LETTERS)))]
    page = Image.new("RGB", (width, top + 2 * MARGIN + LINE * (len(lines) + 1)))
    page.paste(Image.fromarray(picture), ((width - picture.shape[1]) // 2, 0))
    pen, key_top = ImageDraw.Draw(page), top + MARGIN + LINE * len(lines)
    for number, line in enumerate(lines):
        pen.text((MARGIN, top + MARGIN + LINE * number), line, "white", font)
    before, after = "Evidence in this image: least ", " most"
    start = MARGIN + round(font.getlength(before))
    key = overlay(np.full((LETTERS, 160), 110, np.uint8), np.linspace(0, 1, 160, dtype=np.float32)[None])
    page.paste(Image.fromarray(key), (start, key_top + 2))
    pen.text((MARGIN, key_top), before, "white", font)
    pen.text((start + key.shape[1], key_top), after, "white", font)
    return page
