"""Which images make each batch, and how their pixels reach the device."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cxr.labels.task import Targets

RESIDENT_SHARE = 0.4  # of the GPU's free memory; activations and the optimiser need the rest
UPLOAD_ROWS = 2048


@dataclass(frozen=True)
class LabelledImages:
    """Some rows of a pixel array, which may be a memory map far larger than memory."""

    pixels: NDArray[np.uint8]
    rows: NDArray[np.int64]
    targets: Targets

    def __reduce__(self) -> tuple[type["LabelledImages"], tuple[object, ...]]:
        """Only these rows travel to a worker: not the rest of the store, and nothing that names a patient."""
        return LabelledImages, (np.asarray(self.pixels[self.rows]), np.arange(len(self.rows)), self.targets)


@dataclass(frozen=True)
class NamedImages(LabelledImages):
    """With the hash of each one's pixels, and its patient's group."""

    pictures: NDArray[np.str_]
    groups: NDArray[np.str_]

    def __getitem__(self, chosen: NDArray[np.bool_]) -> "NamedImages":
        return NamedImages(
            self.pixels, self.rows[chosen], self.targets[chosen], self.pictures[chosen], self.groups[chosen]
        )


def balanced_order(targets: Targets, steps: int, batch_size: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """One epoch's positions. The classes take turns, and each goes through all its images before it repeats one."""
    order, classes = np.empty(steps * batch_size, dtype=np.int64), _classes(targets)
    for turn, members in enumerate(map(np.flatnonzero, classes)):
        places = order[turn :: len(classes)]
        passes = [rng.permutation(members) for _ in range(-(-len(places) // len(members)))]
        places[:] = np.concatenate(passes)[: len(places)]
    return order


def class_weights(targets: Targets) -> NDArray[np.float32]:
    """What makes each finding's two classes count the same in `balanced_order`'s batches, as (class, finding).

    An image that is drawn for one finding is a negative of most others. With one finding every weight is 1.
    """
    classes = _classes(targets)
    chances = (classes / classes.sum(axis=1, keepdims=True)).mean(axis=0)
    shares = (chances @ targets.by_class).reshape(-1, 2).T
    return np.asarray(np.divide(0.5, shares, out=np.zeros_like(shares), where=targets.has_both_classes), np.float32)


def _classes(targets: Targets) -> NDArray[np.bool_]:
    """Those that have images, as rows."""
    return np.asarray(targets.by_class.T[targets.by_class.any(axis=0)])


class Feeder:
    """Keeps the images on the GPU where they fit, and otherwise reads each batch while the last one trains."""

    def __init__(self, images: LabelledImages, device: torch.device) -> None:
        self._images = images
        self._device = device
        self._resident: Tensor | None = None
        shape = (len(images.rows), *images.pixels.shape[1:])
        if device.type == "cuda" and np.prod(shape) < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            self._resident = torch.empty(shape, dtype=torch.uint8, device=device)
            for start in range(0, len(images.rows), UPLOAD_ROWS):
                rows = images.rows[start : start + UPLOAD_ROWS]
                self._resident[start : start + len(rows)] = torch.from_numpy(images.pixels[rows])

    def in_order(self, batch_size: int) -> Iterator[Tensor]:
        if len(self._images.rows):
            yield from (pixels for pixels, _ in self.batches(np.arange(len(self._images.rows)), batch_size))

    def batches(self, order: NDArray[np.int64], batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Each batch's pixels, and its positions among the images."""
        on_device = torch.as_tensor(order, device=self._device).split(batch_size)
        if self._resident is not None:
            yield from ((self._resident[positions], positions) for positions in on_device)
            return
        with ThreadPoolExecutor(1) as reader:
            upcoming = reader.submit(self._read, order[:batch_size])
            for number, positions in enumerate(on_device, start=1):
                pixels = upcoming.result()
                upcoming = reader.submit(self._read, order[number * batch_size : (number + 1) * batch_size])
                yield pixels.to(self._device, non_blocking=True), positions

    def _read(self, positions: NDArray[np.int64]) -> Tensor:
        pixels = torch.from_numpy(self._images.pixels[self._images.rows[positions]])
        return pixels.pin_memory() if self._device.type == "cuda" else pixels
