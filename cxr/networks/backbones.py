"""A network that gives a map of features, and the classifier that a head makes of it."""

import copy
import hashlib
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from cxr.networks.architecture import PLACE_HEAD, Architecture
from cxr.networks.classifier import Classifier
from cxr.networks.detail import NormalisedDetail
from cxr.networks.heads import Head, PlaceHead


class Backbone(nn.Module):
    """From standardised grey images to (images, `width`, down, across)."""

    name: str
    family: str  # which decides its learning rates
    network: Any
    input_side: int
    width: int
    chosen_side: int | None = None  # if it is not the usual one
    graph: str | None = None  # of a network that no library knows by name

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(layer, nn.BatchNorm2d) for layer in self.modules())

    def architecture(self, head: int, normalises_detail: bool = False) -> Architecture:
        return Architecture(self.name, head, self.chosen_side, normalises_detail, self.graph)

    def digest(self) -> str:
        """Covers the scaling of the input too, which is among its tensors."""
        digest = hashlib.sha256(f"{self.name} {self.input_side}".encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    def layer_groups(self, weight_decay: float, layer_decay: float) -> list[dict[str, Any]] | None:
        """The optimiser's groups, if each layer has a rate of its own."""
        return None

    def with_head(self, number: int, findings: int, normalises_detail: bool = False) -> Classifier:
        head = PlaceHead(self.width, findings) if number == PLACE_HEAD else Head(number, self.width, findings)
        # So the first steps move the head alone, and no random output disturbs the pretrained features.
        nn.init.zeros_(head.layers[-1].get_parameter("weight"))
        network = PlaceClassifier(self, head) if isinstance(head, PlaceHead) else BackboneClassifier(self, head)
        if normalises_detail:
            network.features.insert(0, NormalisedDetail(self.input_side))
        return network

    def with_new_head(self, number: int, findings: int, normalises_detail: bool = False) -> Classifier:
        """Of a copy, since each fold starts from the same backbone."""
        return copy.deepcopy(self).with_head(number, findings, normalises_detail)


class _OnBackbone(Classifier):
    def __init__(self, backbone: Backbone, head: list[nn.Module]) -> None:
        super().__init__([backbone], head)
        self.input_side, self.can_be_replayed = backbone.input_side, backbone.graph is None

    def freeze(self, layers: Sequence[str]) -> None:
        for name in layers:
            cast(Backbone, self.features[-1]).network.get_submodule(name).requires_grad_(False)

    def feature_groups(self, weight_decay: float, layer_decay: float) -> list[dict[str, Any]]:
        groups = cast(Backbone, self.features[-1]).layer_groups(weight_decay, layer_decay)
        return groups or super().feature_groups(weight_decay, layer_decay)


class BackboneClassifier(_OnBackbone):
    def __init__(self, backbone: Backbone, head: Head) -> None:
        super().__init__(backbone, [nn.AdaptiveAvgPool2d(1), nn.Flatten(), head])
        self._l2 = head.pattern.l2

    def penalty(self) -> Tensor | None:
        dense = [layer.weight for layer in self.head.modules() if isinstance(layer, nn.Linear)]
        return self._l2 * torch.stack([weights.square().sum() for weights in dense]).sum() if self._l2 else None


class PlaceClassifier(_OnBackbone):
    also_by_finding = ("head.0.prior",)

    def __init__(self, backbone: Backbone, head: PlaceHead) -> None:
        super().__init__(backbone, [head])

    def logits_by_place(self, maps: Tensor) -> Tensor:
        return cast(PlaceHead, self.head[0]).by_place(maps)
