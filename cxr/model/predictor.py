"""Scoring images with a model folder."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load_file
from tqdm import tqdm

from cxr.errors import CxrError
from cxr.evaluation.cases import Floats
from cxr.evaluation.operating_point import OperatingPoint
from cxr.guard.refusals import REFUSALS
from cxr.imaging.decoding import UnreadableImage, quiet_decoders
from cxr.imaging.reader import Radiograph, Source, decode, header_of_unreadable, to_square
from cxr.imaging.suitability import LOOKS_LATERAL, why_unsuitable
from cxr.model import self_check
from cxr.model.appearance import ANOTHER_SITE, detail_strengths
from cxr.model.engines import Engine
from cxr.model.examinations import DICOM_COLUMNS, with_examination_calls
from cxr.model.folder import SELF_CHECK, model_digest, read_spec
from cxr.model.overlays import captioned_overlays
from cxr.model.sources import each_image
from cxr.process.cores import means_the_cpu, usable_cores
from cxr.process.progress import logger
from cxr.settings import Accepted

if TYPE_CHECKING:
    from cxr.imaging.dicom.header import DicomHeader
    from cxr.model.engines.with_torch import TorchEngine

BATCH = 32
MOST_DECODERS = 8  # each holds a full-size image
COLUMNS = ["path", "finding", "probability", "prediction", "status", "version"]


class _Opened(NamedTuple):
    path: str
    header: "DicomHeader | None"
    status: str = ""
    pixels: NDArray[np.uint8] | None = None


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

    def predict(self, paths: "Source | Iterable[Source]") -> pd.DataFrame:
        """`path`, `probability`, `prediction`, `status` and `version` for each image.

        An image is a file, a file's bytes, an array, a Pillow image or a pydicom dataset. A folder gives its files.
        With several findings there is a row for each image and `finding`. If any is DICOM, there are also
        `accession`, `study_uid`, `series_uid`, `instance_uid` and `exam_prediction`.
        """
        return self.scores_of(each_image(paths))

    def scores_of(self, sources: Iterable[Source]) -> pd.DataFrame:
        """It warns if the images as a whole look like another site's."""
        rows, strengths = list[dict[str, Any]](), list[Floats]()
        for batch, pixels in self._in_batches(sources):
            by_finding = self.score(pixels, np.arange(len(pixels)))
            rows += self._rows(batch, by_finding)
            strengths.extend(detail_strengths(pixels, np.flatnonzero(by_finding[0]["refusal"] == "")))
        if self.spec.appearance and self.spec.appearance.is_another_sites(np.array(strengths), len(strengths)):
            logger.warning(ANOTHER_SITE)
        scores = pd.DataFrame(rows, columns=[*COLUMNS, *DICOM_COLUMNS, "counts", "patient"])
        if scores["instance_uid"].notna().any():
            scores = with_examination_calls(
                scores.fillna(dict.fromkeys(DICOM_COLUMNS, "")), set(self.spec.finding_names)
            )
        else:
            scores = scores[COLUMNS]
        return scores if self.spec.has_several else scores.drop(columns="finding")

    def answer(self, contents: Iterable[bytes]) -> pd.DataFrame:
        """For MLflow, whose columns are fixed. `position` is an image's in the request, and no path is opened."""
        scores = self.scores_of(map(bytes, contents)).filter(COLUMNS[1:])
        if self.spec.has_several:
            scores.insert(0, "position", scores.index // len(self.spec.findings))
        # MLflow would write a float's NaN as it is, and that is not JSON.
        return scores.astype({"probability": "Float64"}) if scores["probability"].hasnans else scores

    def features(self, images: "Source | Iterable[Source]") -> NDArray[np.float32]:
        """A row for each image: the members' last feature maps, averaged over the image and side by side."""
        parts = []
        for batch, pixels in self._in_batches(each_image(images)):
            if faulty := next((image for image in batch if image.status), None):
                raise CxrError(f"{faulty.path or 'An image'} has no features. It is {faulty.status}. Leave it out.")
            parts.append(self.engine(pixels).features)
        return np.concatenate(parts) if parts else np.empty((0, 0), np.float32)

    def explain(self, image: Source) -> dict[str, Image.Image]:
        """For each finding, the image with the model's evidence drawn over it, and a caption."""
        if (status := (scores := self.scores_of([image]))["status"][0]) != "ok":
            raise CxrError(f"The image has no score to explain. It is {status}.")
        return dict(captioned_overlays(self, self.read(image), scores))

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

    def _in_batches(self, sources: Iterable[Source]) -> Iterator[tuple[list[_Opened], NDArray[np.uint8]]]:
        """With the pixels of those that have no status yet."""
        remaining = iter(sources)
        while batch := list(itertools.islice(remaining, BATCH)):
            with quiet_decoders(), ThreadPoolExecutor(min(usable_cores(), MOST_DECODERS)) as decoders:
                opened = list(decoders.map(self._opened, batch))
            yield opened, np.array([image.pixels for image in opened if not image.status])

    def _opened(self, source: Source) -> _Opened:
        path = os.fsencode(source).decode(errors="backslashreplace") if isinstance(source, str | os.PathLike) else ""
        try:
            image = self.read(source)
        except UnreadableImage as error:
            return _Opened(path, header_of_unreadable(source), f"unreadable: {error.cause}")
        if reason := self._why_unsuitable(image.header):
            return _Opened(path, image.header, status_of(reason))
        return _Opened(path, image.header, pixels=self.stored(image))

    def _why_unsuitable(self, header: "DicomHeader | None") -> str:
        return header.not_an_image or why_unsuitable(asdict(header), self.spec.accepted) if header else ""

    def _rows(self, batch: list[_Opened], by_finding: list[pd.DataFrame]) -> Iterator[dict[str, Any]]:
        scored = zip(*(scores.itertuples() for scores in by_finding), strict=True)
        for image in batch:
            cases = () if image.status else next(scored)
            status = image.status or status_of(cases[0].refusal)
            counts = not self._why_unsuitable(image.header) and status != status_of(LOOKS_LATERAL)
            shared = {"path": image.path, "status": status, "version": self.version, "counts": counts}
            shared |= {name: getattr(image.header, name) for name in DICOM_COLUMNS if image.header}
            shared["patient"] = f"{image.header.patient}@{image.header.issuer}" if image.header else ""
            for at, point in enumerate(self.spec.findings):
                probability, call = (
                    (cases[at].probability, point.classes[cases[at].predicted]) if status == "ok" else (np.nan, "")
                )
                yield shared | {"finding": point.finding, "probability": probability, "prediction": call}


def status_of(refusal: str) -> str:
    return f"refused: {refusal}" if refusal else "ok"
