"""A backbone that a function in the user's own Python file returns."""

import runpy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from cxr.errors import CxrError
from cxr.files import file_digest, value_digest
from cxr.formats import STORED_SIDE
from cxr.networks.backbones import Backbone
from cxr.networks.preprocessing import standardised
from cxr.networks.stored_graph import StoredGraph, graph_of


class OwnBackbone(Backbone):
    family = "own"
    _source = ""

    def __init__(self, name: str, network: nn.Module, side: int | None) -> None:
        super().__init__()
        self.name, self.network = name, network.eval()
        self.chosen_side, self.input_side = side, side or STORED_SIDE
        with torch.no_grad():
            maps = self(self._example(2))
        if not (isinstance(maps, Tensor) and maps.ndim == 4 and len(maps) == 2 and min(maps.shape[2:]) > 1):
            given = f"the shape {tuple(maps.shape)}" if isinstance(maps, Tensor) else f"a {type(maps).__name__}"
            raise CxrError(
                f"For two images {name} gives {given}, and must give (2, features, down, across). "
                "End it before its pooling and its classifier, which cxr adds."
            )
        self.width = maps.shape[1]

    @classmethod
    def of(cls, file: Path, function: str, side: int | None, seed: int) -> Self:
        """All that could keep its model from being stored is found here, before any training."""
        if not file.is_file():
            raise CxrError(f"The backbone's file {file} does not exist. Give its path from the study's folder.")
        torch.manual_seed(seed)
        with _explaining(file, f"{file} could not be run"):
            build = runpy.run_path(str(file)).get(function)
        if not callable(build):
            raise CxrError(f"{file} has no function {function!r}. Name one of its functions, as {file.name}:NAME.")
        with _explaining(file, f"{function}() failed"):
            network = build()
        if not isinstance(network, nn.Module):
            raise CxrError(f"{function}() returns a {type(network).__name__}, and must return a torch.nn.Module.")
        with _explaining(file, f"{function} cannot take grey images of {side or STORED_SIDE} pixels a side"):
            backbone = cls(function, _with_movable_tensors(network).to("cpu", torch.float32), side)
        backbone._source = file_digest(file)
        with _explaining(file, f"{function} cannot be stored, as happens if its steps depend on the image"):
            backbone._record_graph()
        return backbone

    @classmethod
    def rebuilt(cls, name: str, graph: str, side: int | None) -> Self:
        backbone = cls(name, StoredGraph(graph), side)
        backbone.graph = graph
        return backbone

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.network(images)
        return maps

    def digest(self) -> str:
        """The graph does not show what acts only in training, such as dropout."""
        return value_digest([super().digest(), self._source])

    def _example(self, count: int) -> Tensor:
        shape = count, 1, self.input_side, self.input_side
        return standardised(torch.rand(shape, generator=torch.Generator().manual_seed(0)))

    @torch.no_grad()
    def _record_graph(self) -> None:
        self.graph = graph_of(self.network, torch.zeros(2, 1, self.input_side, self.input_side))
        stored = StoredGraph(self.graph)
        stored.load_state_dict(self.network.state_dict())
        # Each gets its own images, since a network may change them in place.
        expected, together = self(self._example(3)), stored(self._example(3))
        alone = torch.cat([stored(image) for image in self._example(3).split(1)])
        if not all(torch.allclose(own, expected, rtol=1e-3, atol=1e-3) for own in (together, alone)):
            raise CxrError(
                f"{self.name} does not give one image the same features each time. "
                "In evaluation mode it must draw no random numbers, and use no statistics of the batch."
            )
        # So that a review sees changed layers as a new architecture, though the function keeps its name.
        self.name += "-" + value_digest(self.graph)[:8]


def _with_movable_tensors(network: nn.Module) -> nn.Module:
    """A tensor that is a plain attribute would stay behind when the network goes to a GPU."""
    for layer in network.modules():
        for name, value in list(vars(layer).items()):
            if isinstance(value, Tensor) and not value.requires_grad:
                delattr(layer, name)
                layer.register_buffer(name, value, persistent=False)
    return network


@contextmanager
def _explaining(file: Path, what: str) -> Iterator[None]:
    try:
        yield
    except CxrError:
        raise
    except Exception as error:  # the user's code may raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f", in line {lines[-1]} of {file.name}" if lines else ""
        cause = str(error).strip().partition("\n")[0][:300]
        raise CxrError(f"{what}{where}. {type(error).__name__}: {cause}") from error
