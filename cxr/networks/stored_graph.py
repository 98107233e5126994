"""A torch module as data: the operators that it runs when it scores. Running them needs none of its code."""

import json
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, cast

import torch
from torch import Tensor, fx, nn

from cxr.errors import CxrError

_OF_PYTHON = ("getitem", "add", "sub", "mul", "floordiv")  # on sizes, and on an operator's several results
_POOLS = ("adaptive_avg_pool2d.default", "adaptive_max_pool2d.default")
_STAND_INS: dict[str, Callable[..., Tensor]] = {
    "view.default": torch.reshape,  # a graph is recorded in one memory layout, and must run in any
    "copy.default": lambda target, source, *_: source.to(target.dtype).expand_as(target),  # ONNX's does not broadcast
}
_KINDS = torch.dtype | torch.layout | torch.memory_format
_OPTIONS: dict[str, Any] = {str(value): value for value in vars(torch).values() if isinstance(value, _KINDS)}


def graph_of(module: nn.Module, example: Tensor) -> str:
    """As JSON, for batches of any length. It names the tensors of `state_dict`, and holds any others."""
    exported = torch.export.export(module.eval(), (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    table = torch.export.default_decompositions()
    del table[torch.ops.aten.adaptive_avg_pool2d.default]  # its parts would fix a memory layout
    program, state = exported.run_decompositions(table), module.state_dict(keep_vars=True)
    *tensors, images = program.graph_signature.input_specs
    names = {spec.arg.name: str(spec.target) for spec in tensors}
    *nodes, output = program.graph.nodes
    calls = [node for node in nodes if node.op == "call_function" and node.users]
    last_reader = {read: node for node in [*calls, output] for read in node.all_input_nodes}
    constants = {name: program.constants[own] for name, own in names.items() if own not in state}
    graph = {
        "state": {name: [own.shape, str(own.dtype), isinstance(own, nn.Parameter)] for name, own in state.items()},
        "weights": {name: own for name, own in names.items() if own in state},
        "constants": {name: [own.tolist(), str(own.dtype)] for name, own in constants.items()},
        "input": images.arg.name,
        "steps": [
            {
                "result": node.name,
                "operator": node.target.__name__,
                "arguments": node.args,
                "keywords": node.kwargs,
                "frees": [read.name for read in node.all_input_nodes if last_reader[read] is node],
            }
            for node in calls
        ],
        "output": output.args[0][-1].name,
    }
    return json.dumps(graph, separators=(",", ":"), default=_as_json)


def _as_json(value: object) -> dict[str, str]:
    if isinstance(value, fx.Node):
        return {"value": value.name}
    return {"value": "device"} if isinstance(value, torch.device) else {"option": str(value)}


class StoredGraph(nn.Module):
    """It awaits the first module's `state_dict`. It scores as that module does, but cannot be trained."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self._graph = graph = json.loads(text)
        for step in graph["steps"]:
            _operator(step["operator"])  # refuses any that a model may not hold
        for name, (shape, dtype, is_parameter) in graph["state"].items():
            *path, last = name.split(".")
            tensor = torch.zeros(shape, dtype=_OPTIONS[dtype])
            owner = reduce(_child, path, cast(nn.Module, self))
            setattr(owner, last, nn.Parameter(tensor, requires_grad=False) if is_parameter else nn.Buffer(tensor))
        for name, (numbers, dtype) in graph["constants"].items():
            self.register_buffer(name, torch.tensor(numbers, dtype=_OPTIONS[dtype]), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        graph, held = self._graph, dict([*self.named_parameters(), *self.named_buffers()])
        values: dict[str, Any] = {name: held[own] for name, own in graph["weights"].items()}
        values |= {name: held[name] for name in graph["constants"]}
        values |= {graph["input"]: images, "device": images.device}

        def filled(argument: Any) -> Any:
            if isinstance(argument, dict):
                return values[argument["value"]] if "value" in argument else _OPTIONS[argument["option"]]
            return list(map(filled, argument)) if isinstance(argument, list) else argument

        for step in graph["steps"]:
            keywords = {name: filled(own) for name, own in step["keywords"].items()}
            values[step["result"]] = _operator(step["operator"])(*filled(step["arguments"]), **keywords)
            for name in step["frees"]:
                del values[name]
        maps: Tensor = values[graph["output"]]
        return maps


def _child(parent: nn.Module, name: str) -> nn.Module:
    if not hasattr(parent, name):
        parent.add_module(name, nn.Module())
    return parent.get_submodule(name)


@cache
def _operator(name: str) -> Callable[..., Any]:
    """Only torch's core operators, which compute and do nothing else, and whose meaning later releases keep."""
    if name in _OF_PYTHON:
        return getattr(operator, name)  # type: ignore[no-any-return]
    if name in _STAND_INS:
        return _STAND_INS[name]
    packet, _, overload = name.partition(".")
    found = getattr(getattr(torch.ops.aten, packet, None), overload, None)
    is_core = torch.Tag.core in getattr(found, "tags", ()) and packet != "as_strided"
    if not (is_core or name in _POOLS):
        raise CxrError(f"A model cannot hold the operator {name}. Build the network from more usual layers.")
    return cast(Callable[..., Any], found)
