"""What share of each kind of picture a model refuses.

python benchmarks/refusal.py PICTURES MODEL_FOLDER...

PICTURES has a subfolder for each kind. Noise is drawn, and inverted and turned copies are made of `frontal`.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

import cxr
from cxr.data.images import to_square
from cxr.data.pixel_store import SIDE


def noise(count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    fields = [gaussian_filter(rng.random((SIDE, SIDE)), sigma) for sigma in np.geomspace(0.1, 30, count)]
    return np.array([to_square((field - field.min()) / np.ptp(field), SIDE) for field in fields])


def kinds_in(folder: Path) -> dict[str, np.ndarray]:
    kinds = {
        kind.name: np.array([to_square(cxr.read_image(file), SIDE) for file in sorted(kind.iterdir())])
        for kind in sorted(folder.iterdir())
    }
    frontal = kinds["frontal"]
    return kinds | {
        "noise": noise(100),
        "inverted": 255 - frontal,
        "sideways": np.concatenate([np.rot90(frontal, turns, (1, 2)) for turns in (1, 3)]),
        "upside down": np.rot90(frontal, 2, (1, 2)).copy(),
    }


def main(pictures: Path, folders: list[Path]) -> None:
    kinds = kinds_in(pictures)
    for model in map(cxr.load_model, folders):
        print(model.spec.architecture, f"(guard {model.spec.guard_sha256[:8]})")
        for kind, pixels in kinds.items():
            refused = model.guard(torch.from_numpy(pixels)).numpy() > 0
            print(f"  {kind:14} {refused.sum():4} of {len(pixels):4} refused, {refused.mean():6.1%}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [*map(Path, sys.argv[2:])])
