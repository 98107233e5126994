"""Passing images through a frozen backbone, once each."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from cxr.networks.backbones import Backbone
from cxr.networks.preprocessing import full_precision, resized, standardised
from cxr.process.memory import keep_freed_memory
from cxr.training.batches import Feeder, LabelledImages
from cxr.training.precision import mixed_precision, precision_on
from cxr.training.steps import MicroBatch

BATCH = {"cpu": 8, "cuda": 128}


@dataclass(frozen=True)
class FeatureOrder:
    """The features of some images: those already `known`, then those of the `new`, arranged by `positions`."""

    known: NDArray[np.float32]
    new: LabelledImages
    positions: NDArray[np.int64]
    precision: str

    def fill(self, backbone: Backbone, device: torch.device) -> tuple[Tensor, NDArray[np.float32]]:
        """All the features, on the device, and the new ones to be kept."""
        fresh = extract(backbone, self.new, self.precision, device)
        return torch.from_numpy(np.concatenate([self.known, fresh])[self.positions]).to(device), fresh


@torch.no_grad()
def extract(backbone: Backbone, images: LabelledImages, setting: str, device: torch.device) -> NDArray[np.float32]:
    """Features averaged over the image. In fp32 they are the very ones that prediction computes."""
    keep_freed_memory()
    precision, feeder, batch = precision_on(device, setting), Feeder(images, device), MicroBatch(BATCH[device.type])

    def attempt() -> Tensor:
        pooled = [torch.empty(0, backbone.width, device=device)]
        total = -(-len(images.rows) // batch.size)
        with full_precision(), mixed_precision(device, precision, fixed_weights=True):
            for pixels in tqdm(feeder.in_order(batch.size), backbone.name, total, leave=False, disable=None):
                # A short batch would take other kernels, and an image's features would depend on its month.
                filled = pixels[torch.arange(batch.size, device=device) % len(pixels)]
                maps = backbone(standardised(resized(filled, backbone.input_side)))
                pooled.append(maps.float().mean((2, 3))[: len(pixels)])
        return torch.cat(pooled)

    return batch.retrying(attempt).cpu().numpy()
