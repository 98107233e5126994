"""A model's networks in ONNX Runtime.

A graph takes seconds to make and holds no weights, so each is kept in the user's cache, and serves every later model of
that architecture. With it, scoring imports no torch.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime
from filelock import FileLock
from numpy.typing import NDArray
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf
from platformdirs import user_cache_path

from cxr.files import read_json, replacing, value_digest, write_json
from cxr.imaging.suitability import refuses_laterals
from cxr.model.engines import Outputs, Weights
from cxr.model.folder import GUARD, ModelSpec, weights_file
from cxr.process.cores import usable_cores
from cxr.process.progress import logger
from cxr.versions import software_digest

if TYPE_CHECKING:
    from torch import nn

    from cxr.model.engines.with_torch import TorchEngine


class NoGraph(Exception):
    """ONNX cannot express this network."""


class OnnxEngine:
    def __init__(self, spec: ModelSpec, weights: Mapping[str, Weights], source: Callable[[], "TorchEngine"]) -> None:
        """`source` is called only for a graph that the cache lacks."""
        side = spec.preprocessing.stored_side

        def member_graph(number: int) -> Path:
            def scorer() -> "nn.Module":
                from cxr.model.engines.graph_export import Scorer

                return Scorer(source().members[number], side)

            return _graph([spec.members[number].model_dump(exclude={"sha256"}), spec.outputs], side, scorer)

        assert spec.guard
        graphs = {weights_file(number): member_graph(number) for number in range(len(spec.members))}
        graphs[GUARD] = _graph(
            [spec.guard.trims_borders, refuses_laterals(spec.accepted)], side, lambda: source().screen
        )
        with ThreadPoolExecutor(usable_cores()) as threads:
            self._sessions = list(threads.map(_session, graphs.values(), map(weights.__getitem__, graphs)))

    def __call__(self, pixels: NDArray[np.uint8]) -> Outputs:
        """Each core takes one network and one image, which fit its cache, so that none waits for another."""

        def run(job: tuple[Any, NDArray[np.uint8]]) -> Any:
            return job[0].run(None, {"pixels": job[1][None]})

        with ThreadPoolExecutor(usable_cores()) as threads:
            answers, count = list(threads.map(run, product(self._sessions, pixels))), len(pixels)
        *members, screen = (
            list(map(np.concatenate, zip(*answers[start : start + count], strict=True)))
            for start in range(0, len(answers), count)
        )
        logits, features = zip(*members, strict=True)
        return Outputs(np.stack(logits, axis=1), np.concatenate(features, axis=1), *screen)


def _graph(description: list[Any], side: int, module: Callable[[], "nn.Module"]) -> Path:
    """Beside it are the names of the weights that it awaits, or `null` if it cannot be made."""
    graph = user_cache_path("cxr", ensure_exists=True) / f"{value_digest([description, side, software_digest()])}.onnx"
    names = graph.with_suffix(".json")

    def is_known() -> bool:
        return names.is_file() and (graph.is_file() or read_json(names) is None)

    if not is_known():
        with FileLock(graph.with_suffix(".lock")):
            if not is_known():
                write_json(names, _export(module(), side, graph))
    if read_json(names) is None:
        raise NoGraph
    return graph


def _export(module: "nn.Module", side: int, graph: Path) -> list[str] | None:
    import torch

    from cxr.model.engines.graph_export import without_weights

    logger.info("Preparing a network for fast scoring. This machine needs to do that only once.")
    try:
        content, names = without_weights(module, side)
    except torch.onnx.OnnxExporterError:
        return None
    with replacing(graph) as draft:
        draft.write_bytes(content)
    return names


def _session(graph: Path, weights: Weights) -> Any:
    options, names = onnxruntime.SessionOptions(), read_json(graph.with_suffix(".json"))
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(weights[name.removeprefix("network.")]) for name in names]
    options.add_external_initializers(names, values)
    try:
        return onnxruntime.InferenceSession(graph.read_bytes(), options, ["CPUExecutionProvider"])
    except InvalidProtobuf:
        graph.unlink()  # so that the next load makes it again
        raise
