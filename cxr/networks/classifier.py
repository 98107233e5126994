"""What every network is: features that keep their place in the image, then a head."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from torch import Tensor, nn


class Classifier(nn.Module):
    input_side: int
    map_span: tuple[int, int] | None = None  # the start and length, in pixels, of a map that misses the image's edge
    can_be_replayed = True  # as a CUDA graph, which needs every step to be the same work on the device
    also_by_finding: tuple[str, ...] = ()  # tensors with a row for each finding, besides the last layer's

    def __init__(self, features: list[nn.Module], head: list[nn.Module]) -> None:
        super().__init__()
        self.features = nn.Sequential(*features)
        self.head = nn.Sequential(*head)

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.features(images))
        return outputs

    def logits(self, images: Tensor) -> Tensor:
        return self.log_odds(self(images))

    def log_odds(self, outputs: Tensor) -> Tensor:
        """Images × findings."""
        return outputs.float()

    def logits_by_place(self, maps: Tensor) -> Tensor | None:
        """(images, findings, down, across), if its head scores each place of the features' `maps`."""
        return None

    def restored(self, weights: Mapping[str, Tensor]) -> Self:
        self.load_state_dict(weights)
        return self.eval()

    def freeze(self, layers: Sequence[str]) -> None:
        """These layers of its backbone, if it has one, will not learn."""

    def feature_groups(self, weight_decay: float, layer_decay: float) -> list[dict[str, Any]]:
        """The optimiser's groups of the parameters before the head, each with its `lr_scale`."""
        return [{"params": self.features.parameters(), "lr_scale": 1.0}]

    def penalty(self) -> Tensor | None:
        """What training adds to the loss."""
        return None


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def count_layers(network: nn.Module) -> int:
    return sum(isinstance(layer, nn.Conv2d | nn.Linear) for layer in network.modules())


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.cpu().contiguous().clone() for name, tensor in network.state_dict().items()}


def weights_for(network: Classifier, outputs: Sequence[int], among: int) -> dict[str, Tensor]:
    """The weights of the same network with only these of its `among` outputs, in this order."""
    last = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear)][-1]
    return {
        name: tensor.unflatten(0, (among, -1))[list(outputs)].flatten(0, 1)
        if name.startswith((f"{last}.", *network.also_by_finding))
        else tensor
        for name, tensor in weights_of(network).items()
    }
