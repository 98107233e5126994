"""Does bfloat16 cost quality? Validation AUC of each precision, over three seeds.

python benchmarks/precision_quality.py FOLDER RECIPE [EPOCHS]

FOLDER has training images only, in a subfolder for each class, the positive one last by name. One image of each
patient is used, of 400 patients a class at most, and a quarter of those are held out.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from radiographs import stored

from cxr.cohort.description import read_path
from cxr.networks.devices import choose_device, describe
from cxr.networks.pretrained import load_pretrained
from cxr.recipes import RECIPES
from cxr.settings import TrainSettings
from cxr.training.batches import NamedImages
from cxr.training.development_data import Development
from cxr.training.jobs import Workers

SEEDS = range(3)
PATIENTS = 400


def main(folder: Path, name: str, epochs: int | None, scratch: Path) -> None:
    paths, device = [], choose_device(None)
    for members in sorted(folder.iterdir()):
        patients = {read_path(path.name, None)[0] or path.name: path for path in sorted(members.iterdir())}
        paths += list(patients.values())[:PATIENTS]
    images = stored(paths, [int(path.parent == paths[-1].parent) for path in paths], scratch / "pixels")
    held_out, names = np.arange(len(paths)) % 4 == 0, images.rows.astype(str)
    train, val = (
        NamedImages(images.pixels, images.rows[part], images.targets[part], names[part], names[part])
        for part in (~held_out, held_out)
    )
    print(f"{describe(device)}, {len(train.rows)} training and {len(val.rows)} validation images")
    for precision in ("auto", "fp32"):
        fits, recipe = [], RECIPES[name]
        own = recipe.settings and recipe.settings()
        backbones = {entry: load_pretrained(entry, Path()) for entry in recipe.backbones(own)}
        for seed in SEEDS:
            settings = TrainSettings(epochs=epochs, seed=seed, precision=precision)
            fits += recipe.fit(
                Development(train, val, settings, backbones, Workers(), *(scratch / a for a in "abc")), own
            )
        aucs = np.array([result.best.val_auc for result in fits])
        print(f"{name} {fits[0].precision}: mean {aucs.mean():.4f}, seeds {aucs.round(4)}", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else None, Path(temporary))
