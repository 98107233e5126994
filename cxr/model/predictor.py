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

from cxr.errors import CxrError
from cxr.evaluation.cases import Floats
from cxr.guard.network import Guard
from cxr.guard.verdict import REFUSALS, Shrink, refusal_codes
from cxr.imaging.decoding import UnreadableImage
from cxr.imaging.reader import Radiograph, decode, to_square
from cxr.imaging.suitability import refuses_laterals, why_unsuitable
from cxr.model import self_check
from cxr.model.appearance import ANOTHER_SITE, detail_strengths
from cxr.model.folder import GUARD, SELF_CHECK, model_digest, read_spec, weights_file
from cxr.networks.devices import choose_device, is_out_of_memory
from cxr.networks.preprocessing import logits_and_features
from cxr.process.progress import logger
from cxr.settings import Accepted

BATCH = 16
COLUMNS = ["path", "finding", "probability", "prediction", "status"]
Source = str | os.PathLike[str] | bytes
Row = tuple[str, str, float, str, str]


@contextmanager
def _room_on_the_gpu() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise CxrError(
            "The GPU has no memory to spare. Free some, or use the CPU: CUDA_VISIBLE_DEVICES= cxr ..."
        ) from error


class Model:
    """`accepted` is for a model that does not state its own."""

    @_room_on_the_gpu()
    def __init__(self, folder: Path, device: torch.device | None = None, accepted: Accepted | None = None) -> None:
        self.spec = spec = read_spec(folder, accepted)
        self.digest = model_digest(folder)
        self.version = self.digest[:12]  # until a registry gives its number
        self.device = device or choose_device(None)
        self.members = [member.architecture.build(spec.outputs) for member in spec.members]
        for number, network in enumerate(self.members):
            try:
                network.restored(load_file(folder / weights_file(number)))
            except RuntimeError as error:
                raise self_check.changed("its weights no longer fit its architecture") from error
            network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.guard = Guard.restored(load_file(folder / GUARD), spec.guard.trims_borders) if spec.guard else None
        self.shrink = Shrink(spec.preprocessing.stored_side)
        if self.guard and spec.self_check:
            found = self_check.answers(self.members, self.guard, folder / SELF_CHECK, spec.preprocessing)
            slopes = {point.output: point.calibration.slope for point in spec.findings}
            self_check.require_same(found, spec.self_check, [slopes.get(at, 1) for at in range(spec.outputs)])

    def predict(self, paths: Source | Iterable[Source]) -> pd.DataFrame:
        """`path`, `probability`, `prediction`, `status` and `version` for each file, given by path or content.

        With several findings there is a row for each file and `finding`.
        """
        sources = [paths] if isinstance(paths, str | os.PathLike | bytes) else paths
        tables = list(self.predict_in_batches(sources))
        return pd.concat(tables, ignore_index=True) if tables else self._table([])

    def predict_in_batches(self, sources: Iterable[Source]) -> Iterator[pd.DataFrame]:
        """After the last, it warns if the images as a whole look like another site's."""
        remaining, strengths = iter(sources), list[Floats]()
        while batch := list(itertools.islice(remaining, BATCH)):
            rows, own = self._predict_batch(batch)
            strengths.extend(own)
            yield self._table(rows)
        if self.spec.appearance and self.spec.appearance.is_another_sites(np.array(strengths), len(strengths)):
            logger.warning(ANOTHER_SITE)

    def answer(self, contents: Iterable[bytes]) -> pd.DataFrame:
        """For a server, which must not open a path that a request names. `position` is an image's in the request."""
        scores = self.predict([bytes(content) for content in contents]).drop(columns="path")
        if self.spec.has_several:
            scores.insert(0, "position", scores.index // len(self.spec.findings))
        # MLflow would write a float's NaN as it is, and that is not JSON.
        return scores.astype({"probability": "Float64"}) if scores["probability"].hasnans else scores

    def read(self, source: Source) -> Radiograph:
        """As the images that it was trained on were read."""
        return decode(source, self.spec.preprocessing.reader)

    def stored(self, image: Radiograph) -> NDArray[np.uint8]:
        """Its pixels as the pixel store would hold them."""
        return to_square(image.pixels, self.spec.preprocessing.stored_side)

    def score(self, pixels: NDArray[np.uint8], rows: NDArray[np.int64]) -> list[pd.DataFrame]:
        return self.observe(pixels, rows)[0]

    @_room_on_the_gpu()
    def observe(self, pixels: NDArray[np.uint8], rows: NDArray[np.int64]) -> tuple[list[pd.DataFrame], Floats]:
        """Each finding's scores for these rows of pixels, and where their features lie on the reference's axes.

        `drift_logit` is the highest logit of the members that gave the reference.
        """
        reference, findings = self.spec.reference, self.spec.findings
        logits, codes = (
            np.empty((len(self.members), len(rows), self.spec.outputs), np.float32),
            np.zeros(len(rows), int),
        )
        positions = np.empty((len(rows), len(reference.axes) if reference else 0))
        for start in tqdm(range(0, len(rows), BATCH), "scoring", leave=False, delay=2, disable=None):
            part = slice(start, start + BATCH)
            batch = torch.from_numpy(pixels[rows[part]])
            answers = logits_and_features(self.members, batch.to(self.device))
            logits[:, part], features = (own.cpu().numpy() for own in answers)
            codes[part] = refusal_codes(self.guard, self.shrink(batch), refuses_laterals(self.spec.accepted)).numpy()
            if reference:
                positions[part] = reference.positions(features[:, : len(reference.centre)])
        mean = logits.mean(0, np.float64)
        scores = (point.scores(mean[:, point.output], codes > 0) for point in findings)
        drift_logit = logits[: reference and reference.members].mean(0).max(1)
        return [frame.assign(refusal=np.array(REFUSALS)[codes], drift_logit=drift_logit) for frame in scores], positions

    def _table(self, rows: list[Row]) -> pd.DataFrame:
        scores = pd.DataFrame(rows, columns=COLUMNS).assign(version=self.version)
        return scores if self.spec.has_several else scores.drop(columns="finding")

    def _predict_batch(self, sources: list[Source]) -> tuple[list[Row], Floats]:
        """With the detail strengths of those that it scored."""
        squares, faults = [], []
        for source in sources:
            try:
                image = self.read(source)
            except UnreadableImage as error:
                faults.append(f"unreadable: {error.cause}")
                continue
            reason = why_unsuitable(asdict(image.header), self.spec.accepted) if image.header else ""
            faults.append(reason and status_of(reason))
            if not reason:
                squares.append(self.stored(image))
        pixels = np.array(squares)
        by_finding = self.score(pixels, np.arange(len(pixels)))
        scored, rows = zip(*(scores.itertuples() for scores in by_finding), strict=True), []
        for source, fault in zip(sources, faults, strict=True):
            path = "" if isinstance(source, bytes) else os.fsencode(source).decode(errors="backslashreplace")
            if fault or (cases := next(scored))[0].refusal:
                rows += [
                    (path, point.finding, np.nan, "", fault or status_of(cases[0].refusal))
                    for point in self.spec.findings
                ]
            else:
                calls = zip(self.spec.findings, cases, strict=True)
                rows += [(path, at.finding, case.probability, at.classes[case.predicted], "ok") for at, case in calls]
        return rows, detail_strengths(pixels, np.flatnonzero(by_finding[0]["refusal"] == ""))


def status_of(refusal: str) -> str:
    return f"refused: {refusal}" if refusal else "ok"
