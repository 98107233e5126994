"""Scoring images with a model folder."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from tqdm import tqdm

from cxr.data.images import UnreadableImage, read_image, to_square
from cxr.inference.model_folder import WEIGHTS, read_spec
from cxr.models import restore
from cxr.models.preprocessing import logits_of

BATCH = 16
Source = str | os.PathLike[str] | bytes


class Model:
    def __init__(self, folder: Path, device: torch.device | None = None) -> None:
        self.spec = read_spec(folder)
        self._device = device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._network = restore(self.spec.architecture, load_file(folder / WEIGHTS))
        self._network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def predict(self, paths: Source | Iterable[Source]) -> pd.DataFrame:
        """`path`, `probability`, `prediction` and `status` for each file, given by its path or its content."""
        sources = iter([paths] if isinstance(paths, str | os.PathLike | bytes) else paths)
        rows = []
        while batch := list(itertools.islice(sources, BATCH)):
            rows += self._predict_batch(batch)
        return pd.DataFrame(rows, columns=["path", "probability", "prediction", "status"])

    def score(self, pixels: NDArray[np.uint8], rows: NDArray[np.int64]) -> pd.DataFrame:
        """`score` (the calibrated log-odds), `probability` and `predicted` for these rows of stored pixels."""
        logits = np.empty(len(rows))
        for start in tqdm(range(0, len(rows), BATCH), "scoring", leave=False, delay=2, disable=None):
            batch = torch.from_numpy(pixels[rows[start : start + BATCH]]).to(self._device)
            logits[start : start + BATCH] = logits_of(self._network, batch).cpu().numpy()
        probability = self.spec.calibration.probability(logits)
        predicted = (probability >= self.spec.threshold).astype(int)
        return pd.DataFrame(
            {"score": self.spec.calibration.score(logits), "probability": probability, "predicted": predicted}
        )

    def _predict_batch(self, sources: list[Source]) -> list[tuple[str, float, str, str]]:
        squares, faults = [], []
        for source in sources:
            try:
                squares.append(to_square(read_image(source), self.spec.preprocessing.stored_side))
                faults.append("")
            except UnreadableImage as error:
                faults.append(f"unreadable: {error.cause}")
        scored = self.score(np.array(squares), np.arange(len(squares))).itertuples()
        rows = []
        for source, fault in zip(sources, faults, strict=True):
            path = "" if isinstance(source, bytes) else os.fspath(source)
            if fault:
                rows.append((path, np.nan, "", fault))
            else:
                case = next(scored)
                rows.append((path, case.probability, self.spec.classes[case.predicted], "ok"))
        return rows
