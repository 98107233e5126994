"""Full-size synthetic JPEGs for the speed benchmarks. Reduced copies would flatter every loader."""

from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from PIL import Image
from pydicom import Dataset, uid

from cxr.files import file_digest
from cxr.imaging.phantoms import draw_phantom
from cxr.imaging.pixel_store import PixelStore
from cxr.labels.task import Targets
from cxr.training.batches import LabelledImages

SIZE, DETECTOR_SIZE = (1300, 1000), (2500, 2048)


def draw_folder(folder: Path, count: int) -> list[Path]:
    """In class folders `0` and `1`, with grain that makes each file about 290 kB."""
    paths = [folder / str(number % 2) / f"{number}.jpg" for number in range(count)]
    Parallel(-1)(delayed(_draw)(path, number) for number, path in enumerate(paths) if not path.exists())
    return paths


def draw_export(folder: Path, count: int, suffix: str) -> Path:
    """At a detector's size, as 8-bit `.jpg` or uncompressed 12-bit `.dcm` files."""
    paths = [folder / f"{number}{suffix}" for number in range(count)]
    Parallel(-1)(delayed(_draw)(path, number, DETECTOR_SIZE) for number, path in enumerate(paths) if not path.exists())
    return folder


def _draw(path: Path, number: int, size: tuple[int, int] = SIZE) -> None:
    large = Image.fromarray(draw_phantom(number, 0, number % 2 == 1)).resize(size, Image.Resampling.BICUBIC)
    grainy = (np.asarray(large) + np.random.default_rng(number).normal(0, 3.5, size[::-1])).clip(0, 255)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".jpg":
        Image.fromarray(grainy.astype(np.uint8)).save(path, quality=92)
        return
    dicom = Dataset()
    dicom.SOPClassUID, dicom.Modality, dicom.ViewPosition = uid.DigitalXRayImageStorageForPresentation, "DX", "PA"
    dicom.set_pixel_data((16 * grainy).astype(np.uint16), "MONOCHROME2", 12)
    dicom.WindowCenter, dicom.WindowWidth = 2048, 4096
    dicom.save_as(path, enforce_file_format=True)


def stored(paths: list[Path], labels: list[int], cache: Path) -> LabelledImages:
    """Decoded as `cxr run` does it."""
    return LabelledImages(*PixelStore(cache).load(map(file_digest, paths), paths), Targets(np.array(labels)[:, None]))
