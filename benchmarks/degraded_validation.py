"""A study's model on its validation images, as they are and as other scanners and archives might have given them.

python benchmarks/degraded_validation.py STUDY...

The changes are made with Pillow, and share no code with training's augmentation. No test image is read.
"""

import io
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps
from sklearn.metrics import roc_auc_score

from cxr.files import read_csv
from cxr.model.predictor import Model
from cxr.stages.inputs import pixels_of
from cxr.study import Study, artifacts

Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def _coarse(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    side, file = int(rng.uniform(0.45, 0.7) * image.width), io.BytesIO()
    image.resize((side, side)).save(file, "JPEG", quality=int(rng.integers(35, 70)))
    return Image.open(file).resize(image.size)


def _edge_enhanced(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.UnsharpMask(rng.uniform(2, 10), int(rng.integers(60, 160)), 0))


def _noisy(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    noise = rng.normal(0, rng.uniform(3, 8), image.size)
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def _equalised(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return Image.blend(image, ImageOps.equalize(image), rng.uniform(0.6, 1))


def _exposed(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    gamma = rng.uniform(1.4, 2) ** rng.choice([-1, 1])
    return image.point(lambda value: 255 * (value / 255) ** gamma)


def _windowed(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.autocontrast(image, (rng.uniform(3, 12), rng.uniform(5, 25)))


def _cropped(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.crop(image, tuple(int(share * image.width) for share in rng.uniform(0, 0.13, 4))).resize(image.size)


def _framed(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.expand(image, tuple(int(share * image.width) for share in rng.uniform(0, 0.2, 4))).resize(
        image.size
    )


STEPS: list[list[Change]] = [[_coarse, _edge_enhanced, _noisy], [_equalised, _exposed, _windowed], [_cropped, _framed]]


def degraded(pixels: NDArray[np.uint8], seed: int) -> NDArray[np.uint8]:
    """Each image gets one change of sharpness, one of tone and one of framing."""
    rng, images = np.random.default_rng(seed), []
    for image in map(Image.fromarray, pixels):
        for changes in STEPS:
            image = changes[rng.integers(len(changes))](image, rng)
        images.append(np.asarray(image))
    return np.stack(images)


def main(study: Study) -> None:
    val = read_csv(study.outputs / "development.csv", label=int).query("split == 'val'")
    (pixels, rows), model, positive = (
        pixels_of(study, val),
        Model(artifacts.MODEL.at(study)),
        val["label"].to_numpy() == 1,
    )
    for name, images in {"plain": pixels[rows], "degraded": degraded(pixels[rows], seed=0)}.items():
        (scores,) = model.score(images, np.arange(len(images)))
        calls = scores["predicted"].to_numpy() == 1
        print(
            f"{study.root.name} {name}: AUC {roc_auc_score(positive, scores['logit']):.4f}, "
            f"sensitivity {calls[positive].mean():.1%}, specificity {1 - calls[~positive].mean():.1%}, "
            f"refused {(scores['refusal'] != '').mean():.1%}"
        )


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        main(Study(Path(folder)))
