"""Training images a second at batch 32: cxr, the usual script, and MONAI's fast recipe where that is installed.

python benchmarks/training_speed.py SCRATCH_FOLDER

Cold is the first epoch with all that precedes it, from full-size JPEGs. Warm is the median of the later epochs.
"""

import importlib.util
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from radiographs import draw_folder, stored
from usual_scripts import epoch_of, folder_loader, monai_loader, published_network

from cxr.models import ARCHITECTURES
from cxr.training.batches import Feeder, balanced_order
from cxr.training.devices import choose_device, describe, precision_on
from cxr.training.loop import Learner
from cxr.training.recipes import Recipe

BATCH, EPOCHS = 32, 4
IMAGES = {"cpu": 320, "cuda": 5120}
Epoch = Callable[[], None]


def baseline(name: str, folder: Path, scratch: Path, device: torch.device) -> Epoch:
    loader = folder_loader(folder, ARCHITECTURES[name].input_side, BATCH, augmented=True)
    network = published_network(name).to(device)
    optimiser = torch.optim.Adam(network.parameters())
    return lambda: epoch_of(network, optimiser, loader, device)


def monai(name: str, folder: Path, scratch: Path, device: torch.device) -> Epoch:
    loader = monai_loader(folder, ARCHITECTURES[name].input_side, BATCH, device)
    network = published_network(name).to(device)
    optimiser = torch.optim.Adam(network.parameters())
    return lambda: epoch_of(network, optimiser, loader, device, mixed=precision_on(device, "auto") == "bf16")


def cxr(name: str, folder: Path, scratch: Path, device: torch.device) -> Epoch:
    paths = list(folder.glob("*/*.jpg"))
    images = stored(paths, [int(path.parent.name) for path in paths], scratch)
    learner = Learner(Recipe(name, EPOCHS, BATCH, lr=1e-3, patience=EPOCHS), device)
    feeder, rng = Feeder(images, device), np.random.default_rng(0)

    def epoch() -> None:
        for pixels, labels in feeder.batches(balanced_order(images.labels, len(paths) // BATCH, BATCH, rng), BATCH):
            learner.learn(pixels, labels, 1e-3)
        learner.loss_sum.item()

    return epoch


def timed(script: Callable[..., Epoch], name: str, folder: Path) -> tuple[float, float]:
    multiprocessing.set_start_method("fork", force=True)  # as a script of its own would start its loaders
    device, seconds = choose_device(None), []
    with TemporaryDirectory() as scratch:
        started = time.perf_counter()
        epoch = script(name, folder, Path(scratch), device)
        for _ in range(EPOCHS):
            epoch()
            seconds.append(time.perf_counter() - started)
            started = time.perf_counter()
    return IMAGES[device.type] / seconds[0], IMAGES[device.type] / statistics.median(seconds[1:])


def main(scratch: Path) -> None:
    device = choose_device(None)
    folder = scratch / f"jpegs-{IMAGES[device.type]}"
    draw_folder(folder, IMAGES[device.type])
    scripts = [cxr, baseline, *([monai] if importlib.util.find_spec("monai") else [])]
    print(f"{describe(device)}, {precision_on(device, 'auto')}, {IMAGES[device.type]} synthetic images")
    for name in ARCHITECTURES:
        rates = {}
        for script in scripts:
            # A process each, since cxr tunes the allocator of the one that it runs in.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                cold, warm = rates[script] = process.submit(timed, script, name, folder).result()
            ratios = f"cxr is {rates[cxr][0] / cold:.1f} and {rates[cxr][1] / warm:.1f} times that" * (script != cxr)
            print(f"{name:14} {script.__name__:9} cold {cold:7.1f}/s, warm {warm:7.1f}/s  {ratios}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
