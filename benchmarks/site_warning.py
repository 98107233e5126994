"""How often a batch is said to be from another site: CXR_REAL_DATA=FOLDER python benchmarks/site_warning.py

Each set is parted at random into a validation of 100 images and the rest. Batches of 50 are drawn from the rest, and
from each other set, with any prevalence.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from cxr.formats import STORED_SIDE
from cxr.imaging.reader import read_image, to_square
from cxr.model.appearance import Appearance, detail_strengths

DATA = Path(os.environ["CXR_REAL_DATA"])
CLASS_FOLDERS = {
    "Kermany": ("kermany/train/NORMAL", "kermany/train/PNEUMONIA"),
    "Sakha-TB": ("sakha-tb/train/healthy", "sakha-tb/train/tb"),
    "India": ("india-tb/normal", "india-tb/tuberculosis"),
}
MOST, KNOWN, BATCH, DRAWS = 300, 50, 50, 300
rng = np.random.default_rng(0)


def strengths_of(files: list[Path]) -> np.ndarray:
    pixels = np.stack([to_square(read_image(files[at]), STORED_SIDE) for at in rng.permutation(len(files))[:MOST]])
    return detail_strengths(pixels, np.arange(len(pixels)))


def nih_classes() -> list[list[Path]]:
    table, files = pd.read_csv(DATA / "nih/Data_Entry.csv"), {file.stem: file for file in DATA.glob("nih/**/*.*")}
    by_class = table.groupby(table["Finding Labels"] != "No Finding")["Image Index"]
    return [[files[Path(name).stem] for name in names] for _, names in by_class]


def share_warned(home: list[np.ndarray], other: list[np.ndarray]) -> float:
    warned = 0
    for _ in range(DRAWS):
        known, rest = zip(*(np.split(rng.permutation(own), [KNOWN]) for own in home), strict=True)
        appearance = Appearance.of(np.concatenate(known), np.repeat([False, True], KNOWN), np.arange(2 * KNOWN))
        healthy, ill = rest if other is home else map(rng.permutation, other)
        count = rng.integers(BATCH + 1)
        batch = np.concatenate([ill[:count], healthy[: BATCH - count]])
        warned += appearance.is_another_sites(batch, len(batch))
    return warned / DRAWS


if __name__ == "__main__":
    files = {name: [sorted((DATA / own).iterdir()) for own in pair] for name, pair in CLASS_FOLDERS.items()}
    sets = {name: list(map(strengths_of, pair)) for name, pair in (files | {"NIH": nih_classes()}).items()}
    shares = {name: {other: share_warned(own, sets[other]) for other in sets} for name, own in sets.items()}
    print("Rows: the model's own set. Columns: the batch's.")
    print(pd.DataFrame(shares).T.map("{:.1%}".format).to_string())
