"""Full-size synthetic JPEGs for the speed benchmarks. Reduced copies would flatter every loader."""

from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from PIL import Image

from cxr.files import file_digest
from cxr.imaging.phantoms import draw_phantom
from cxr.imaging.pixel_store import PixelStore
from cxr.labels.task import Targets
from cxr.training.batches import LabelledImages

SIZE = (1300, 1000)


def draw_folder(folder: Path, count: int) -> list[Path]:
    """In class folders `0` and `1`, with grain that makes each file about 290 kB."""
    paths = [folder / str(number % 2) / f"{number}.jpg" for number in range(count)]
    Parallel(-1)(delayed(_draw)(path, number) for number, path in enumerate(paths) if not path.exists())
    return paths


def _draw(path: Path, number: int) -> None:
    large = Image.fromarray(draw_phantom(number, 0, number % 2 == 1)).resize(SIZE, Image.Resampling.BICUBIC)
    grainy = np.asarray(large) + np.random.default_rng(number).normal(0, 3.5, SIZE[::-1])
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(path, quality=92)


def stored(paths: list[Path], labels: list[int], cache: Path) -> LabelledImages:
    """Decoded as `cxr run` does it."""
    return LabelledImages(*PixelStore(cache).load(map(file_digest, paths), paths), Targets(np.array(labels)[:, None]))
