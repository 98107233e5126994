"""Scoring images with a model folder."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from tqdm import tqdm

from cxr.data.images import UnreadableImage, read_image, to_square
from cxr.errors import CxrError
from cxr.inference import self_check
from cxr.inference.model_folder import model_digest, read_spec
from cxr.inference.parts import GUARD, SELF_CHECK, WEIGHTS
from cxr.models import restore
from cxr.models.guard import REFUSALS, Guard
from cxr.models.preprocessing import examined
from cxr.training.devices import choose_device

BATCH = 16
COLUMNS = ["path", "probability", "prediction", "status"]
Source = str | os.PathLike[str] | bytes


@contextmanager
def _room_on_the_gpu() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise CxrError(
            "The GPU has no memory to spare. Free some, or use the CPU: CUDA_VISIBLE_DEVICES= cxr ..."
        ) from error


class Model:
    """A model of format 1 has no guard and no self-check, so it scores every picture."""

    @_room_on_the_gpu()
    def __init__(self, folder: Path, device: torch.device | None = None) -> None:
        self.spec, self.digest = read_spec(folder), model_digest(folder)
        self.device = device or choose_device(None)
        self.guard = None
        try:
            self.network = restore(self.spec.architecture, load_file(folder / WEIGHTS))
        except RuntimeError as error:
            raise self_check.changed("its weights no longer fit its architecture") from error
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if expected := self.spec.self_check:
            self.guard = Guard.restored(load_file(folder / GUARD))
            found = self_check.answers(self.network, self.guard, self._stored(folder / SELF_CHECK))
            self_check.require_same(found, expected.model_dump(), self.spec.calibration.slope)

    def predict(self, paths: Source | Iterable[Source]) -> pd.DataFrame:
        """`path`, `probability`, `prediction` and `status` for each file, given by its path or its content."""
        sources = iter([paths] if isinstance(paths, str | os.PathLike | bytes) else paths)
        rows = []
        while batch := list(itertools.islice(sources, BATCH)):
            rows += self._predict_batch(batch)
        return pd.DataFrame(rows, columns=COLUMNS)

    def _stored(self, source: Source) -> NDArray[np.uint8]:
        """A file's pixels as the pixel store would hold them."""
        return to_square(read_image(source), self.spec.preprocessing.stored_side)

    def score(self, pixels: NDArray[np.uint8], rows: NDArray[np.int64]) -> pd.DataFrame:
        return self.observe(pixels, rows)[0]

    @_room_on_the_gpu()
    def observe(self, pixels: NDArray[np.uint8], rows: NDArray[np.int64]) -> tuple[pd.DataFrame, NDArray[np.float64]]:
        """The scores of these rows of stored pixels, and where their features lie on the reference's axes.

        `score` is the calibrated `logit`. An image with a `refusal` goes to a reader, so it is `predicted` positive.
        """
        reference = self.spec.reference
        logits, refusals = np.empty(len(rows)), np.zeros(len(rows), int)
        positions = np.empty((len(rows), len(reference.axes) if reference else 0))
        for start in tqdm(range(0, len(rows), BATCH), "scoring", leave=False, delay=2, disable=None):
            part = slice(start, start + BATCH)
            batch = torch.from_numpy(pixels[rows[part]])
            logits[part], features = (values.cpu().numpy() for values in examined(self.network, batch.to(self.device)))
            if self.guard and reference:
                refusals[part], positions[part] = self.guard(batch).numpy(), reference.positions(features)
        probability = self.spec.calibration.probability(logits)
        scores = {
            "logit": logits,
            "score": self.spec.calibration.score(logits),
            "probability": probability,
            "predicted": ((probability >= self.spec.threshold) | (refusals > 0)).astype(int),
            "refusal": np.array(REFUSALS)[refusals],
        }
        return pd.DataFrame(scores), positions

    def _predict_batch(self, sources: list[Source]) -> list[tuple[str, float, str, str]]:
        squares, faults = [], []
        for source in sources:
            try:
                squares.append(self._stored(source))
                faults.append("")
            except UnreadableImage as error:
                faults.append(f"unreadable: {error.cause}")
        scored = self.score(np.array(squares), np.arange(len(squares))).itertuples()
        rows = []
        for source, fault in zip(sources, faults, strict=True):
            path = "" if isinstance(source, bytes) else os.fsencode(source).decode(errors="backslashreplace")
            if fault or (case := next(scored)).refusal:
                rows.append((path, np.nan, "", fault or status_of(case.refusal)))
            else:
                rows.append((path, case.probability, self.spec.classes[case.predicted], "ok"))
        return rows


def status_of(refusal: str) -> str:
    return f"refused: {refusal}" if refusal else "ok"
