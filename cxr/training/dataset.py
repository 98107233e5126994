"""A split as a torch Dataset, for a user's own training loop."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from cxr.labels.task import Targets
from cxr.networks.preprocessing import resized, standardised


class SplitDataset(Dataset[tuple[Tensor, Tensor]]):
    """Each item is a standardised image, as (1, 224, 224), and a label for each finding: 1, 0, or -1 if unknown."""

    def __init__(self, images: pd.DataFrame, pixels: NDArray[np.uint8], rows: NDArray[np.int64]) -> None:
        self.images, self._pixels, self._rows = images, pixels, rows
        self._labels = torch.tensor(Targets.of(images).labels, dtype=torch.float32)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        pixels = torch.tensor(self._pixels[self._rows[index]])[None]
        return standardised(resized(pixels, pixels.shape[-1]))[0].contiguous(), self._labels[index]
