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
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from joblib.externals.loky import get_reusable_executor
from radiographs import draw_folder, stored
from usual_scripts import epoch_of, folder_loader, monai_loader, published_network

from cxr.models import build
from cxr.networks.cnns import CNNS
from cxr.networks.devices import choose_device, describe
from cxr.training.batches import Feeder, balanced_order
from cxr.training.hyperparameters import Hyperparameters
from cxr.training.learner import Learner
from cxr.training.precision import precision_on

BATCH, EPOCHS = 32, 4
IMAGES = {"cpu": 320, "cuda": 2048}
Epoch = Callable[[], None]


def baseline(name: str, folder: Path, scratch: Path, device: torch.device) -> Epoch:
    loader = folder_loader(folder, CNNS[name].input_side, BATCH, augmented=True)
    network = published_network(name).to(device)
    optimiser = torch.optim.Adam(network.parameters())
    return lambda: epoch_of(network, optimiser, loader, device)


def monai(name: str, folder: Path, scratch: Path, device: torch.device) -> Epoch:
    loader = monai_loader(folder, CNNS[name].input_side, BATCH, device)
    network = published_network(name).to(device)
    optimiser = torch.optim.Adam(network.parameters())
    return lambda: epoch_of(network, optimiser, loader, device, mixed=precision_on(device, "auto") == "bf16")


def cxr(name: str, folder: Path, scratch: Path, device: torch.device) -> Epoch:
    paths = list(folder.glob("*/*.jpg"))
    images = stored(paths, [int(path.parent.name) for path in paths], scratch)
    learner = Learner(build(name), Hyperparameters(EPOCHS, BATCH, lr=1e-3, patience=EPOCHS), images.targets, device)
    feeder, rng = Feeder(images, device), np.random.default_rng(0)

    def epoch() -> None:
        for pixels, positions in feeder.batches(balanced_order(images.targets, len(paths) // BATCH, BATCH, rng), BATCH):
            learner.learn(pixels, positions, 1e-3)
        learner.loss_sum.item()

    return epoch


def serve_epochs(script: Callable[..., Epoch], name: str, folder: Path, pipe: Connection) -> None:
    """Runs an epoch whenever asked, and answers with its images a second."""
    multiprocessing.set_start_method("fork", force=True)  # as a script of its own would start its loaders
    device, epoch = choose_device(None), None
    pipe.send("imported")
    with TemporaryDirectory() as scratch:
        while pipe.recv():
            started = time.perf_counter()
            epoch = epoch or script(name, folder, Path(scratch), device)
            epoch()
            pipe.send(IMAGES[device.type] / (time.perf_counter() - started))
    get_reusable_executor().shutdown()


def main(scratch: Path) -> None:
    device = choose_device(None)
    folder = scratch / f"jpegs-{IMAGES[device.type]}"
    draw_folder(folder, IMAGES[device.type])
    scripts = [cxr, baseline, *([monai] if importlib.util.find_spec("monai") else [])]
    print(f"{describe(device)}, {precision_on(device, 'auto')}, {IMAGES[device.type]} synthetic images")
    # A process each, since cxr tunes the allocator. They take turns, so that a noisy machine slows all alike.
    spawning = multiprocessing.get_context("spawn")
    for name in CNNS:
        pipes, rates = {}, {script: [] for script in scripts}
        for script in scripts:
            pipes[script], theirs = spawning.Pipe()
            spawning.Process(target=serve_epochs, args=(script, name, folder, theirs)).start()
            theirs.close()
            pipes[script].recv()
        for _ in range(EPOCHS):
            for script in scripts:
                pipes[script].send(True)
                rates[script].append(pipes[script].recv())
                print(f"{name}, {script.__name__}: {rates[script][-1]:.0f}/s", file=sys.stderr)
        for script, (cold, *later) in rates.items():
            pipes[script].send(False)
            warm, ours = statistics.median(later), statistics.median(rates[cxr][1:])
            ratios = f"cxr is {rates[cxr][0] / cold:.1f} and {ours / warm:.1f} times that" * (script != cxr)
            print(f"{name:14} {script.__name__:9} cold {cold:7.1f}/s, warm {warm:7.1f}/s  {ratios}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
