"""The sweep on 6,388 synthetic images, from decoded pixels to the leaderboard's rows, beside the usual script.

python benchmarks/sweep_speed.py SCRATCH_FOLDER [BACKBONE...]

The usual script runs the frozen backbone in every epoch of every fit. Its total is extrapolated from a sample.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from joblib import Parallel, delayed
from radiographs import draw_folder
from usual_scripts import epoch_of, folder_loader

from cxr.formats import STORED_SIDE
from cxr.imaging.phantoms import draw_phantom
from cxr.imaging.reader import to_square
from cxr.labels.task import Targets
from cxr.networks.architecture import PUBLISHED_HEAD
from cxr.networks.devices import choose_device, describe
from cxr.networks.heads import Head
from cxr.networks.pretrained import load_pretrained, locate
from cxr.recipes.sweep import BACKBONES, SweepSettings
from cxr.training.batches import NamedImages
from cxr.training.frozen.sweep import Sweep
from cxr.training.hyperparameters import FrozenHyperparameters
from cxr.training.jobs import Workers
from cxr.training.precision import precision_on

TRAIN, VAL = 4471, 1278  # the other 639 are the test split, which no sweep reads
NEW_SHARE = 0.05
SAMPLE = {"cpu": 512, "cuda": 2048}


def usual_rate(entry: str, folder: Path, recipe: FrozenHyperparameters, device: torch.device) -> float:
    """Images a second in a warm epoch of one fit."""
    name, weights = locate(entry, Path())
    size = {"img_size": STORED_SIDE} if name.startswith("vit") else {}
    backbone = timm.create_model(name, True, pretrained_cfg_overlay={"file": weights}, **size).eval().to(device)
    head = Head(PUBLISHED_HEAD, backbone.num_features).to(device)
    optimiser = torch.optim.Adam(head.parameters(), recipe.lr)

    def network(images: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            features = backbone.forward_features(images)
        return head(features.mean((2, 3) if features.ndim == 4 else 1))

    loader = folder_loader(folder, STORED_SIDE, recipe.batch_size, augmented=False)
    epoch_of(network, optimiser, [next(iter(loader))], device)
    started = time.perf_counter()
    epoch_of(network, optimiser, loader, device)
    return len(loader.dataset) / (time.perf_counter() - started)


def stored_phantom(number: int) -> np.ndarray:
    return to_square(draw_phantom(number, 0, number % 2 == 1) / 255, STORED_SIDE)


def month(pixels: np.ndarray, share: float) -> list[NamedImages]:
    """The training and validation splits at this multiple of their first size."""
    parts = np.arange(round(TRAIN * share)), len(pixels) - 1 - np.arange(round(VAL * share))
    return [NamedImages(pixels, rows, Targets(rows[:, None] % 2), rows.astype(str), rows.astype(str)) for rows in parts]


def main(scratch: Path, entries: list[str]) -> None:
    device = choose_device(None)
    recipe = FrozenHyperparameters(entries, SweepSettings().heads, SweepSettings().folds)
    folder = scratch / f"jpegs-{SAMPLE[device.type]}"
    draw_folder(folder, SAMPLE[device.type])
    print(f"{describe(device)}, {precision_on(device, 'auto')}")

    # Before the sweep, which tunes this process's allocator. Each epoch trains on four folds and scores the fifth.
    passes, usual = len(recipe.heads) * recipe.folds * recipe.epochs * TRAIN, 0.0
    for entry in entries:
        rate = usual_rate(entry, folder, recipe, device)
        usual += passes / rate
        print(f"usual script, {entry}: {rate:.1f} images a second, so {passes / rate:,.0f} s", flush=True)

    count = round((TRAIN + VAL) * (1 + NEW_SHARE)) + 1
    pixels = np.array(Parallel(-1)(delayed(stored_phantom)(number) for number in range(count)))
    with TemporaryDirectory(dir=scratch) as cache:
        for title, share in {"cold": 1, "warm, with 5% new images": 1 + NEW_SHARE}.items():
            started = time.perf_counter()
            backbones = [load_pretrained(entry, Path()) for entry in entries]
            fit = Sweep(recipe, backbones, *month(pixels, share), Path(cache, "a"), Path(cache, "b")).run(Workers())
            seconds = time.perf_counter() - started
            ratio = f"{usual * share / seconds:,.0f} times the usual script's extrapolated {usual * share:,.0f} s"
            print(f"{title}: {len(fit.trials)} models in {seconds:.1f} s, {ratio}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or BACKBONES)
