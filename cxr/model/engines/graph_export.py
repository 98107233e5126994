"""A model's networks as ONNX graphs."""

import copy
import logging
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from cxr.networks.classifier import Classifier
from cxr.networks.preprocessing import Resize, standardised


class Scorer(nn.Module):
    """From stored pixels to one member's logits and features, in steps that every runtime takes alike."""

    def __init__(self, network: Classifier, stored_side: int) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.resize = Resize(stored_side, network.input_side)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.network.features(standardised(self.resize(pixels.unsqueeze(1).float() / 255)))
        return self.network.log_odds(self.network.head(maps)), maps.mean((2, 3))


def as_onnx(module: nn.Module, pixels: Tensor, **options: Any) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(), (pixels,), input_names=["pixels"], dynamo=True, verbose=False, **options
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they quote this machine's paths
    return program.model_proto


def without_weights(module: nn.Module, stored_side: int) -> tuple[bytes, list[str]]:
    """For one image at a time, with the names of the tensors that it awaits: those of the module's `network`."""
    # Optimising would fold the weights together. ONNX Runtime does that as it loads.
    model = as_onnx(module, torch.zeros(1, stored_side, stored_side, dtype=torch.uint8), optimize=False)
    stored = {name for name in module.state_dict() if name.startswith("network.")}
    awaited = [tensor for tensor in model.graph.initializer if tensor.name in stored]
    for tensor in awaited:
        onnx.external_data_helper.set_external_data(tensor, "weights")
        tensor.ClearField("raw_data")
    return model.SerializeToString(), [tensor.name for tensor in awaited]
