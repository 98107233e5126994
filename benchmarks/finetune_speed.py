"""Seconds to a validation AUC: python benchmarks/finetune_speed.py SCRATCH FOLDER POSITIVE_CLASS AUC

FOLDER has a subfolder for each class, such as Kermany's training folder. cxr, a tuned timm script and MONAI's fast
recipe each fine-tune the same ResNet-18, in a new process. Each is given more epochs until a whole schedule reaches the
AUC, and only that schedule is timed, with its decoding and one validation.
"""

import importlib.util
import multiprocessing
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from joblib.externals.loky import get_reusable_executor
from PIL import Image
from radiographs import stored
from sklearn.metrics import roc_auc_score
from usual_scripts import epoch_of, folder_loader, monai_loader

from cxr.networks.devices import choose_device, describe
from cxr.networks.pretrained import load_pretrained
from cxr.recipes.finetune import FinetuneSettings, hyperparameters
from cxr.training.hyperparameters import Hyperparameters
from cxr.training.loop import fit
from cxr.training.precision import precision_on

EACH_CLASS = {"train": 500, "val": 200}
EPOCHS, SIDE, BATCH, RATE = (1, 2, 3, 5, 8), 224, 32, 5e-4
DEFAULTS = FinetuneSettings()


def cxr(folder: Path, epochs: int, device: torch.device) -> float:
    with TemporaryDirectory() as cache:
        parts = [sorted((folder / part).glob("*/*")) for part in EACH_CLASS]
        train, val = (stored(paths, [int(path.parent.name) for path in paths], Path(cache)) for paths in parts)
        backbone = load_pretrained(DEFAULTS.backbone, folder)
        settings = Hyperparameters(**hyperparameters(len(train.rows), backbone, DEFAULTS.head) | {"epochs": epochs})
        architecture = backbone.architecture(DEFAULTS.head, DEFAULTS.normalise_detail)
        return fit(architecture, settings, train, val, device, pretrained=backbone).best.val_auc


def _usual(batches: object, folder: Path, epochs: int, device: torch.device) -> float:
    """Mixed precision, channels last, fused AdamW and a one-cycle rate."""
    network = timm.create_model(DEFAULTS.backbone, pretrained=True, num_classes=1)
    network.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, epochs * len(batches) + 1, pct_start=0.25)
    optimiser.register_step_post_hook(lambda *_: schedule.step())
    mixed = precision_on(device, "auto") == "bf16"
    for _ in range(epochs):
        epoch_of(
            lambda images: network(images.to(memory_format=torch.channels_last)), optimiser, batches, device, mixed
        )
    with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=mixed):
        val = folder_loader(folder / "val", SIDE, BATCH, augmented=False)
        scored = [(labels, network.eval()(images.to(device))[:, 0].float().cpu()) for images, labels in val]
    return roc_auc_score(*map(torch.cat, zip(*scored, strict=True)))


def timm_script(folder: Path, epochs: int, device: torch.device) -> float:
    return _usual(folder_loader(folder / "train", SIDE, BATCH, augmented=True), folder, epochs, device)


def monai(folder: Path, epochs: int, device: torch.device) -> float:
    return _usual(monai_loader(folder / "train", SIDE, BATCH, device), folder, epochs, device)


def timed(script: Callable[..., float], folder: Path, epochs: int) -> tuple[float, float]:
    multiprocessing.set_start_method("fork", force=True)  # as a script of its own would start its loaders
    torch.manual_seed(0)
    started = time.perf_counter()
    result = script(folder, epochs, choose_device(None)), time.perf_counter() - started
    get_reusable_executor().shutdown()
    return result


def sample(source: Path, positive: str, folder: Path) -> None:
    """Validation takes the last names of each class, so that a patient's numbered images stay together."""
    shutil.rmtree(folder, ignore_errors=True)
    for own in filter(Path.is_dir, source.iterdir()):
        files = sorted(own.iterdir())
        for part, chosen in {"train": files[: -EACH_CLASS["val"]], "val": files[-EACH_CLASS["val"] :]}.items():
            (target := folder / part / str(int(own.name == positive))).mkdir(parents=True, exist_ok=True)
            for file in np.random.default_rng(0).permutation(chosen)[: EACH_CLASS[part]]:
                Image.open(file).convert("L").save(target / f"{file.stem}.jpg", quality=95)


if __name__ == "__main__":
    folder, wanted = Path(sys.argv[1]) / "finetune", float(sys.argv[4])
    sample(Path(sys.argv[2]), sys.argv[3], folder)
    print(describe(choose_device(None)))
    for script in (cxr, timm_script, *([monai] if importlib.util.find_spec("monai") else [])):
        for epochs in EPOCHS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                auc, seconds = process.submit(timed, script, folder, epochs).result()
            print(f"{script.__name__:12} {epochs} epochs: AUC {auc:.4f} in {seconds:.1f} s", flush=True)
            if auc >= wanted:
                break
