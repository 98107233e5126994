"""Scoring images with a model folder."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from tqdm import tqdm

from cxr.config import Accepted
from cxr.data.images import Radiograph, UnreadableImage, decode, to_square
from cxr.data.lateral import looks_lateral
from cxr.data.suitability import LOOKS_LATERAL, refuses_laterals, why_unsuitable
from cxr.errors import CxrError
from cxr.inference import self_check
from cxr.inference.model_folder import model_digest, read_spec
from cxr.inference.parts import GUARD, SELF_CHECK, WEIGHTS
from cxr.models import guard, restore
from cxr.models.preprocessing import examined
from cxr.training.devices import choose_device

BATCH = 16
COLUMNS = ["path", "probability", "prediction", "status"]
REFUSALS = [*guard.REFUSALS, LOOKS_LATERAL]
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
    """A model of format 1 has no guard and no self-check. `accepted` is for one that does not state its own."""

    @_room_on_the_gpu()
    def __init__(self, folder: Path, device: torch.device | None = None, accepted: Accepted | None = None) -> None:
        self.spec, self.digest = read_spec(folder), model_digest(folder)
        self.version = self.digest[:12]  # until a registry gives its number
        self.device = device or choose_device(None)
        self.accepted = self.spec.accepted or accepted or Accepted()
        self.guard = None
        try:
            self.network = restore(self.spec.architecture, load_file(folder / WEIGHTS))
        except RuntimeError as error:
            raise self_check.changed("its weights no longer fit its architecture") from error
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if expected := self.spec.self_check:
            self.guard = guard.Guard.restored(load_file(folder / GUARD))
            found = self_check.answers(self.network, self.guard, self.stored(self.read(folder / SELF_CHECK)))
            self_check.require_same(found, expected.model_dump(), self.spec.calibration.slope)

    def predict(self, paths: Source | Iterable[Source]) -> pd.DataFrame:
        """`path`, `probability`, `prediction`, `status` and `version` for each file, given by path or content."""
        sources = iter([paths] if isinstance(paths, str | os.PathLike | bytes) else paths)
        rows = []
        while batch := list(itertools.islice(sources, BATCH)):
            rows += self._predict_batch(batch)
        return pd.DataFrame(rows, columns=COLUMNS).assign(version=self.version)

    def answer(self, contents: Iterable[bytes]) -> pd.DataFrame:
        """For a server, which must not open a path that a request names."""
        scores = self.predict([bytes(content) for content in contents]).drop(columns="path")
        # MLflow would write a float's NaN as it is, and that is not JSON.
        return scores.astype({"probability": "Float64"}) if scores["probability"].hasnans else scores

    def read(self, source: Source) -> Radiograph:
        """As the images that it was trained on were read."""
        return decode(source, self.spec.preprocessing.reader)

    def stored(self, image: Radiograph) -> NDArray[np.uint8]:
        """Its pixels as the pixel store would hold them."""
        return to_square(image.pixels, self.spec.preprocessing.stored_side)

    def refusals(self, pixels: torch.Tensor) -> torch.Tensor:
        """Each picture's position in REFUSALS. A turned or inverted frontal may look lateral, so that is said first."""
        codes = self.guard(pixels) if self.guard else torch.zeros_like(pixels[:, 0, 0], dtype=torch.int64)
        if not refuses_laterals(self.accepted):
            return codes
        is_lateral = looks_lateral(pixels, torch) & (codes != 1) & (codes != 2)
        return torch.where(is_lateral, REFUSALS.index(LOOKS_LATERAL), codes)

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
            refusals[part] = self.refusals(batch).numpy()
            if reference:
                positions[part] = reference.positions(features)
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
                image = self.read(source)
            except UnreadableImage as error:
                faults.append(f"unreadable: {error.cause}")
                continue
            reason = why_unsuitable(asdict(image.header), self.accepted) if image.header else ""
            faults.append(reason and status_of(reason))
            if not reason:
                squares.append(self.stored(image))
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
