"""What share of each kind of picture is refused, by the rule for laterals and by guards trained on each real set.

CXR_REAL_DATA=FOLDER python benchmarks/refusal.py [PICTURES]

PICTURES has a subfolder for each further kind, such as photographs. The framings share no code with the guard's
training.
"""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import gaussian_filter, rotate, zoom

from cxr.formats import STORED_SIDE
from cxr.guard.network import Guard
from cxr.guard.training import fit_guard
from cxr.guard.verdict import refusal_codes
from cxr.imaging.lateral import looks_lateral
from cxr.imaging.reader import read_image, to_square
from cxr.labels.task import Targets
from cxr.training.batches import LabelledImages

NIH_LATERAL = "00009683_005.jpg"  # its table calls it frontal


def _banded(image: np.ndarray, rng: np.random.Generator, level: float = 0) -> np.ndarray:
    """On one or two sides, each up to a third of the picture."""
    shares = np.zeros(4)
    shares[rng.choice(4, rng.integers(1, 3), replace=False)] = rng.uniform(0.1, 1 / 3)
    return np.pad(image, (STORED_SIDE * shares / (1 - shares)).astype(int).reshape(2, 2), constant_values=level)


def _scanned(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dark bands that are not blank, since a film's grain runs over them."""
    banded = _banded(image, rng, level=0.08)
    return banded + rng.normal(0, 0.015, banded.shape)


def _small(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From 50% to 75% of the frame's side, and anywhere in it."""
    spare = int(STORED_SIDE / rng.uniform(0.5, 0.75)) - STORED_SIDE
    return np.pad(image, [(before, spare - before) for before in rng.integers(0, spare, 2)])


def _collimated(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Skewed blades with a soft edge hide up to 15% of each side, and scatter shows faintly behind them."""
    field, (top, bottom, left, right) = np.zeros_like(image), rng.integers(4, 0.15 * STORED_SIDE, 4)
    field[top:-bottom, left:-right] = 1
    field = gaussian_filter(rotate(field, rng.uniform(-10, 10), reshape=False, order=1), 2)
    return field * image + (1 - field) * (0.1 * image + rng.choice([0, 0, 0.9]))


def _cropped(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    top, bottom, left, right = rng.integers(1, 0.15 * STORED_SIDE, 4)
    return image[top:-bottom, left:-right]


def _with_abdomen(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The lowest tenth, mirrored and drawn out to as much as 60% of the height."""
    return np.vstack([image, zoom(image[: -STORED_SIDE // 10 : -1], (rng.uniform(2, 6), 1), order=1)])


FRAMINGS = {
    "black bands": _banded,
    "grainy dark bands": _scanned,
    "white bands": lambda image, rng: _banded(image, rng, level=1),
    "white border": lambda image, rng: np.pad(image, rng.integers(4, 40, (2, 2)), constant_values=1),
    "small in a black frame": _small,
    "collimated": _collimated,
    "cropped": _cropped,
    "long abdomen, black bands": lambda image, rng: _banded(_with_abdomen(image, rng), rng),
    "tilted up to 15°": lambda image, rng: rotate(image, rng.uniform(-15, 15), order=1),
    "gamma 0.5 to 2": lambda image, rng: image ** (2 ** rng.uniform(-1, 1)),
}


def reframed(pixels: np.ndarray, framing: str) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.array([to_square(FRAMINGS[framing](image / 255, rng), STORED_SIDE) for image in pixels])


def noise(count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    fields = [gaussian_filter(rng.random((STORED_SIDE, STORED_SIDE)), sigma) for sigma in np.geomspace(0.1, 30, count)]
    return np.array([to_square((field - field.min()) / np.ptp(field), STORED_SIDE) for field in fields])


def stored(files: Iterable[Path]) -> np.ndarray:
    return np.array([to_square(read_image(file), STORED_SIDE) for file in sorted(files)])


def cohen(data: Path, *views: str) -> np.ndarray:
    table = pd.read_csv(data / "cohen-covid/metadata.csv")
    return stored(data / "cohen-covid/images" / name for name in table["filename"][table["view"].isin(views)])


def frontals(data: Path) -> dict[str, np.ndarray]:
    return {
        "Kermany": stored(data.glob("kermany/*/*/*")),
        "Sakha-TB": stored(data.glob("sakha-tb/*/*/*")),
        "NIH": stored(file for file in data.glob("nih/images/*") if file.name != NIH_LATERAL),
        "Cohen": cohen(data, "PA", "AP", "AP Supine"),
        "India": stored(data.glob("india-tb/*/*")),
    }


def laterals(data: Path) -> np.ndarray:
    found = np.concatenate([cohen(data, "L"), stored([data / "nih/images" / NIH_LATERAL])])
    return np.concatenate([found, found[:, :, ::-1]])


def guard_of(pixels: np.ndarray, seed: int = 0) -> Guard:
    rows = np.arange(len(pixels))
    return fit_guard(
        *(LabelledImages(pixels, part, Targets(part[:, None] % 2)) for part in (rows[rows % 4 > 0], rows[::4])), seed
    )


def main(data: Path, pictures: list[Path]) -> None:
    hospitals, side_views = frontals(data), laterals(data)
    guards = {name: guard_of(pixels) for name, pixels in hospitals.items()}
    print(f"{'':42}{'Number':>9}{'Rule':>9}", *(f"{name:>8}" for name in guards))

    def report(kind: str, pixels: np.ndarray) -> None:
        batches = [pixels[start : start + 64].copy() for start in range(0, len(pixels), 64)]
        counts = [len(pixels), sum(looks_lateral(batch).sum() for batch in batches)]
        counts += [
            sum(int((refusal_codes(guard, torch.from_numpy(batch)) > 0).sum()) for batch in batches)
            for guard in guards.values()
        ]
        print(f"{kind:42}", *(f"{count:8}" for count in counts), flush=True)

    for name, pixels in hospitals.items():
        report(name, pixels)
        sample = pixels[np.random.default_rng(0).permutation(len(pixels))[:400]]
        for framing in FRAMINGS:
            report(f"{name}, {framing}", reframed(sample, framing))
    report("laterals, and mirrored", side_views)
    report("laterals, reframed", np.concatenate([reframed(side_views.repeat(5, 0), framing) for framing in FRAMINGS]))
    upright = hospitals["Cohen"]
    report("Cohen, inverted", 255 - upright)
    report("Cohen, sideways", np.concatenate([np.rot90(upright, turns, (1, 2)) for turns in (1, 3)]))
    report("Cohen, upside down", np.rot90(upright, 2, (1, 2)))
    report("CT", cohen(data, "Axial", "Coronal"))
    report("noise", noise(100))
    for kind in pictures:
        report(kind.name, stored(kind.iterdir()))


if __name__ == "__main__":
    main(Path(os.environ["CXR_REAL_DATA"]), sorted(kind for folder in sys.argv[1:] for kind in Path(folder).iterdir()))
