"""Scoring images with a model folder."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tqdm import tqdm

from cxr.evaluation.cases import Floats
from cxr.evaluation.operating_point import OperatingPoint
from cxr.guard.refusals import REFUSALS
from cxr.imaging.decoding import UnreadableImage, quiet_decoders
from cxr.imaging.reader import Radiograph, decode, to_square
from cxr.imaging.suitability import why_unsuitable
from cxr.model import self_check
from cxr.model.appearance import ANOTHER_SITE, detail_strengths
from cxr.model.engines import Engine
from cxr.model.folder import SELF_CHECK, model_digest, read_spec
from cxr.process.cores import means_the_cpu, usable_cores
from cxr.process.progress import logger
from cxr.settings import Accepted

if TYPE_CHECKING:
    from cxr.model.engines.with_torch import TorchEngine

BATCH = 32
MOST_DECODERS = 8  # each holds a full-size image
COLUMNS = ["path", "finding", "probability", "prediction", "status"]
Source = str | os.PathLike[str] | bytes
Row = tuple[str, str, float, str, str]


class Observations(NamedTuple):
    """What the networks say of each image, before any calibration."""

    logits: NDArray[np.float32]  # (images, members, outputs)
    refusals: NDArray[np.int64]
    positions: Floats  # of its features, on the reference's axes


class Model:
    """It holds all that it needs of the folder. `accepted` is for a model that does not state its own."""

    def __init__(self, folder: Path, device: str | None = None, accepted: Accepted | None = None) -> None:
        self.spec = read_spec(folder, accepted)
        self.digest = model_digest(folder)
        self.version = self.digest[:12]  # until a registry gives its number
        self._device = device
        self._weights = {name: load_file(folder / name) for name in self.spec.files if name != SELF_CHECK}
        self._test_image = (folder / SELF_CHECK).read_bytes() if self.spec.self_check else b""

    @cached_property
    def networks(self) -> "TorchEngine":
        from cxr.model.engines.with_torch import TorchEngine
        from cxr.networks.devices import choose_device

        engine = TorchEngine.restored(self.spec, self._weights, choose_device(self._device))
        self_check.require_same(engine, self._test_image, self.spec)
        return engine

    @cached_property
    def engine(self) -> Engine:
        """ONNX Runtime is used only where the self-check shows that it gives the model's own answers."""
        if self.spec.self_check and (means_the_cpu(self._device) or self.networks.device.type == "cpu"):
            from cxr.model.engines.with_onnx import OnnxEngine

            with suppress(Exception):  # its errors have no common class. torch reports any fault of the model itself
                engine = OnnxEngine(self.spec, self._weights, lambda: self.networks)
                self_check.require_same(engine, self._test_image, self.spec)
                return engine
        return self.networks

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
        return self.calibrated(*self.observe(pixels, rows)[:2])

    def observe(self, pixels: NDArray[np.uint8], rows: NDArray[np.int64]) -> Observations:
        reference = self.spec.reference
        logits = np.empty((len(rows), len(self.spec.members), self.spec.outputs), np.float32)
        refusals, positions = np.zeros(len(rows), int), np.empty((len(rows), len(reference.axes) if reference else 0))
        for start in tqdm(range(0, len(rows), BATCH), "scoring", leave=False, delay=2, disable=None):
            part = slice(start, start + BATCH)
            logits[part], features, refusals[part], _ = self.engine(pixels[rows[part]])
            if reference:
                positions[part] = reference.positions(features[:, : len(reference.centre)])
        return Observations(logits, refusals, positions)

    def calibrated(self, logits: NDArray[np.float32], refusals: NDArray[np.int64]) -> list[pd.DataFrame]:
        """Each finding's scores. `drift_logit` is the highest logit of the members that gave the reference."""
        mean, reference = logits.mean(1, np.float64), self.spec.reference
        shared = {
            "refusal": np.array(REFUSALS)[refusals],
            "drift_logit": logits[:, : reference and reference.members].mean(1).max(1),
        }
        return [point.scores(mean[:, point.output], refusals > 0).assign(**shared) for point in self.spec.findings]

    def explanations(self, pixels: NDArray[np.uint8], points: Sequence[OperatingPoint]) -> NDArray[np.float32]:
        """The mean of the members' maps of evidence, for each of these stored images and each of these findings."""
        from cxr.model.gradcam import heat_maps

        outputs = [point.output for point in points]
        return np.mean([heat_maps(network, pixels, outputs).cpu().numpy() for network in self.networks.members], 0)  # type: ignore[no-any-return]

    def _table(self, rows: list[Row]) -> pd.DataFrame:
        scores = pd.DataFrame(rows, columns=COLUMNS).assign(version=self.version)
        return scores if self.spec.has_several else scores.drop(columns="finding")

    def _pixels_or_status(self, source: Source) -> NDArray[np.uint8] | str:
        try:
            image = self.read(source)
        except UnreadableImage as error:
            return f"unreadable: {error.cause}"
        reason = why_unsuitable(asdict(image.header), self.spec.accepted) if image.header else ""
        return status_of(reason) if reason else self.stored(image)

    def _predict_batch(self, sources: list[Source]) -> tuple[list[Row], Floats]:
        """With the detail strengths of those that it scored."""
        with quiet_decoders(), ThreadPoolExecutor(min(usable_cores(), MOST_DECODERS)) as decoders:
            decoded = list(decoders.map(self._pixels_or_status, sources))
        pixels = np.array([own for own in decoded if not isinstance(own, str)])
        by_finding = self.score(pixels, np.arange(len(pixels)))
        scored, rows = zip(*(scores.itertuples() for scores in by_finding), strict=True), []
        for source, own in zip(sources, decoded, strict=True):
            path = "" if isinstance(source, bytes) else os.fsencode(source).decode(errors="backslashreplace")
            status = own if isinstance(own, str) else status_of((cases := next(scored))[0].refusal)
            if status == "ok":
                calls = zip(self.spec.findings, cases, strict=True)
                rows += [(path, at.finding, case.probability, at.classes[case.predicted], "ok") for at, case in calls]
            else:
                rows += [(path, point.finding, np.nan, "", status) for point in self.spec.findings]
        return rows, detail_strengths(pixels, np.flatnonzero(by_finding[0]["refusal"] == ""))


def status_of(refusal: str) -> str:
    return f"refused: {refusal}" if refusal else "ok"
