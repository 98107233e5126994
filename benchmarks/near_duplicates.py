"""Recall of the near-duplicate search on planted copies, and the pairs it finds in untouched public sets.

CXR_REAL_DATA=/path/to/sets python benchmarks/near_duplicates.py --seed 1
"""

import argparse
import io
import math
import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cxr.audit.duplicates import near_duplicates
from cxr.formats import STORED_SIDE
from cxr.imaging.reader import kind_of, read_image, to_square

MAX_PLANTED_SHARE = 0.15
MAX_TILT = 15
AUGMENTED_SOURCES = 100
COPIES_OF_A_SOURCE = 10
KINDS = {
    "resized": ["resize"],
    "recompressed": ["recompress"],
    "contrast": ["contrast"],
    "gamma": ["gamma"],
    "cropped": ["crop"],
    "cropped fully": ["crop fully"],
    "all at once": ["crop", "resize", "contrast", "gamma", "recompress"],
    "posed": ["pose"],
    "posed, all at once": ["pose", "crop", "resize", "contrast", "gamma", "recompress"],
    "tilted, black": ["tilt"],
    "tilted, smeared": ["tilt", "smear"],
    "tilted as an oblong": ["tilt", "oblong"],
    "tilted, posed, all": ["tilt", "pose", "crop", "resize", "contrast", "gamma", "recompress"],
}


def in_pose(pixels: np.ndarray, pose: int) -> np.ndarray:
    """One of the 16 ways to mirror, turn and invert uint8 `pixels`. Pose 0 changes nothing."""
    turned = np.rot90(pixels[:, ::-1] if pose & 4 else pixels, pose % 4)
    return 255 - turned if pose & 8 else turned


def altered_copy(pixels: np.ndarray, changes: Sequence[str], rng: np.random.Generator) -> np.ndarray:
    """A copy of uint8 `pixels`, changed, saved, and read as the pixel store would read it."""
    image = Image.fromarray(pixels)
    if "oblong" in changes:
        image = image.resize((round(image.width * rng.uniform(1.1, 1.5)), image.height), Image.Resampling.BICUBIC)
    if "tilt" in changes:
        degrees, corners = rng.uniform(-MAX_TILT, MAX_TILT), "nearest" if "smear" in changes else "constant"
        image = Image.fromarray(ndimage.rotate(np.asarray(image), degrees, reshape=False, order=1, mode=corners))
    if "crop" in changes or "crop fully" in changes:
        sides = rng.uniform(0, 1, 4) if "crop" in changes else (rng.integers(1, 16) >> np.arange(4)) & 1
        left, top, right, bottom = np.rint(0.05 * sides * (image.size * 2))
        image = image.crop((left, top, image.width - right, image.height - bottom))
    if "resize" in changes:
        scale = 2 ** rng.uniform(-1, 1)
        method = Image.Resampling[rng.choice(["NEAREST", "BILINEAR", "BICUBIC", "LANCZOS"])]
        image = image.resize((round(image.width * scale), round(image.height * scale)), method)
    if "contrast" in changes:
        image = ImageEnhance.Contrast(image).enhance(rng.uniform(0.6, 1.5))
    if "gamma" in changes:
        gamma = 2 ** rng.uniform(-1, 1)
        image = image.point([round(255 * (level / 255) ** gamma) for level in range(256)])
    if "pose" in changes:
        image = Image.fromarray(in_pose(np.asarray(image), int(rng.integers(1, 16))))
    file = io.BytesIO()
    if "recompress" in changes:
        image.save(file, "JPEG", quality=int(rng.integers(30, 91)))
    else:
        image.save(file, "BMP")
    return to_square(read_image(file.getvalue()), STORED_SIDE)


def distinct_pictures(folder: Path) -> tuple[list[Path], np.ndarray]:
    found: dict[bytes, Path] = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and kind_of(path):
            found.setdefault(to_square(read_image(path), STORED_SIDE).tobytes(), path.relative_to(folder))
    return list(found.values()), np.frombuffer(b"".join(found), np.uint8).reshape(-1, STORED_SIDE, STORED_SIDE)


def measure(folder: Path, seed: int, copies_per_kind: int) -> None:
    paths, pictures = distinct_pictures(folder)
    start = time.process_time()
    untouched = near_duplicates(pictures, np.arange(len(pictures)))
    seconds = time.process_time() - start
    print(f"{folder.name}: {len(pictures)} distinct pictures, {len(untouched)} pairs among them, {seconds:.1f} CPU s")
    for i, j, score in untouched:
        print(f"  {score:.3f}  {paths[i]}  {paths[j]}")

    rng = np.random.default_rng(seed)
    related = {frozenset((i, j)) for i, j, _ in untouched}
    scores: dict[str, list[float]] = {kind: [] for kind in KINDS}
    unexplained = []
    # A set full of copies would teach the search's whitening to ignore the changes, and flatter it.
    rounds = math.ceil(copies_per_kind * len(KINDS) / (MAX_PLANTED_SHARE * len(pictures)))
    for kinds in np.array_split(np.tile(list(KINDS), copies_per_kind), rounds):
        sources = rng.choice(len(pictures), len(kinds), replace=False).tolist()
        copies = [altered_copy(pictures[i], KINDS[kind], rng) for i, kind in zip(sources, kinds, strict=True)]
        origin = [*range(len(pictures)), *sources]
        for i, j, score in near_duplicates(np.concatenate([pictures, copies]), np.arange(len(origin))):
            if origin[i] == origin[j]:
                scores[kinds[j - len(pictures)]].append(score)
            elif frozenset((origin[i], origin[j])) not in related:
                unexplained.append(f"  {score:.3f}  {paths[origin[i]]}  {paths[origin[j]]}")
    for kind, found in scores.items():
        lowest = min(found, default=np.nan)
        print(f"  {kind:20} found {len(found)} of {copies_per_kind}, lowest score {lowest:.3f}")
    print(f"  pairs that neither the planting nor the list above explains: {len(unexplained)}")
    for line in unexplained:
        print(line)
    unrelated = np.setdiff1d(np.arange(len(pictures)), [j for _, j, _ in untouched])
    measure_augmented(pictures[rng.choice(unrelated, min(AUGMENTED_SOURCES, len(unrelated)), replace=False)], rng)


def measure_augmented(sources: np.ndarray, rng: np.random.Generator) -> None:
    """A set that is nothing but copies, like one that was augmented before it was published."""
    origin = np.repeat(np.arange(len(sources)), COPIES_OF_A_SOURCE)
    copies = np.array([altered_copy(sources[i], ["tilt", "pose", "crop", "recompress"], rng) for i in origin])
    start = time.process_time()
    pairs = np.array([(i, j) for i, j, _ in near_duplicates(copies, np.arange(len(copies)))], int).reshape(-1, 2)
    seconds = time.process_time() - start
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(copies),) * 2)
    groups = connected_components(links, directed=False)[1].reshape(len(sources), -1)
    whole, false = (groups == groups[:, :1]).all(axis=1).sum(), (origin[pairs[:, 0]] != origin[pairs[:, 1]]).sum()
    print(f"  only copies: {whole} of {len(sources)} groups whole, {false} false pairs, {seconds:.1f} CPU s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", default=["kermany", "sakha-tb", "cohen-covid", "nih"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--copies-per-kind", type=int, default=100)
    arguments = parser.parse_args()
    if "CXR_REAL_DATA" not in os.environ:
        parser.error("set CXR_REAL_DATA to the folder that holds the sets")
    for name in arguments.sets:
        measure(Path(os.environ["CXR_REAL_DATA"]) / name, arguments.seed, arguments.copies_per_kind)


if __name__ == "__main__":
    main()
