"""Makes this release's tiny study, which every later release must open. Its images are synthetic.

python tests/released/make_study.py    # with the release's wheel installed
"""

import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from cxr.imaging.phantoms import draw_phantom, save_phantom

PATIENTS, SIDE, LIVE_CHANNELS = 31, 64, 4
BACKBONE = "weights/resnet18.narrow.safetensors"
SIGNED = ["--by", "Review board", "--reason"]


def draw_backbone(path):
    """A real architecture with all but a few channels zero. They get no gradient, so the weights stay compressible."""
    torch.manual_seed(0)
    weights = timm.create_model("resnet18", num_classes=0, zero_init_last=False).state_dict()
    for name, tensor in weights.items():
        if name.endswith("weight"):
            tensor[LIVE_CHANNELS:] = 0
            if tensor.ndim > 1:
                tensor[:, LIVE_CHANNELS:] = 0
    path.parent.mkdir()
    save_file(weights, path)


def draw_images(folder):
    folder.mkdir()
    rows = ["file,label,patient"]
    for number in range(PATIENTS):
        small = Image.fromarray(draw_phantom(number, 0, number % 2 == 1)).resize((SIDE, SIDE))
        save_phantom(np.asarray(small), folder / f"{number}.png")
        label = "uncertain" if number == 0 else ["normal", "pneumonia"][number % 2]
        rows.append(f"{number}.png,{label},phantom-{number}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def make_study(scratch):
    study, images = scratch / "study", draw_images(scratch / "images")
    # No server, and no name, of whoever runs this.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "PREFECT_"))}
    environment |= {"LOGNAME": "cxr", "GIT_CONFIG_GLOBAL": os.devnull}

    def cxr(*words, folder=study):
        subprocess.run([sys.executable, "-m", "cxr", *map(str, words)], cwd=folder, env=environment, check=True)

    cxr("init", study, "--preset", "pneumonia", folder=scratch)
    draw_backbone(study / BACKBONE)
    cxr("data", "add", images, "--labels", images / "labels.csv")
    (scratch / "correction.csv").write_text("file,label\n0.png,normal\n")
    cxr("data", "labels", scratch / "correction.csv")
    cxr("data", "remove", "--patient", f"phantom-{PATIENTS - 1}", "--reason", "Consent withdrawn")
    settings = [f"finetune.backbone={BACKBONE}", "train.epochs=20", "train.batch_size=8", "train.lr=0.02"]
    settings += ["train.augmentation=none", "split.train=0.5", "split.val=0.25", "split.test=0.25"]
    cxr("run", *(word for setting in settings for word in ("-S", setting)))
    cxr("reject", 1, *SIGNED, "Too few patients")
    cxr("approve", 1, *SIGNED, "A start", "--override")
    cxr("rollback", *SIGNED, "A drill", "--leave-none")
    cxr("approve", 1, *SIGNED, "The drill is over", "--override")
    return study


def pack(study, archive):
    """Without what cxr never reads back or makes again: caches, Prefect's log of runs and MLflow's plots."""
    caches = {*(study / ".cxr").iterdir()} - {study / ".cxr/artifacts"}
    plots = list(study.glob(".cxr/artifacts/*/artifacts/*.png"))
    for path in (*caches, *plots, study / ".dvc/tmp", study / ".git/hooks", study / "outputs/reviews"):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    # Like files side by side, so that the copies of each fold into one.
    paths = sorted(study.rglob("*"), key=lambda path: (path.is_file(), path.stat().st_size, path))
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for path in paths:
            tar.add(
                path, path.relative_to(study), False, filter=lambda entry: entry.replace(uname="", gname="", deep=False)
            )


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        pack(make_study(Path(folder)), Path(__file__).with_name(f"{version('cxr')}.tar.xz"))
