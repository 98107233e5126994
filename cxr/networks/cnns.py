"""The two published convolutional networks.

Where the papers say ReLU then max-pool, the pool comes first here. The result is the same, and the ReLU has
less to do.
"""

from collections.abc import Callable

from torch import Tensor, nn

from cxr.networks.classifier import Classifier


class FoldingConv2d(nn.Conv2d):
    """Takes one grey channel in place of three equal ones: the same result for a third of the work."""

    def forward(self, images: Tensor) -> Tensor:
        weight = self.weight.sum(dim=1, keepdim=True) if images.shape[1] == 1 else self.weight
        return nn.functional.conv2d(images, weight, self.bias, self.stride)


class _FromScratch(Classifier):
    def __init__(self, features: list[nn.Module], head: list[nn.Module]) -> None:
        super().__init__(features, [nn.Flatten(), *head])
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)


def _relu() -> nn.ReLU:
    return nn.ReLU(inplace=True)


class PneumoniaCnn(_FromScratch):
    input_side = 224
    map_span = (7, 208)

    def __init__(self, findings: int) -> None:
        features = [
            *(FoldingConv2d(3, 32, 3), nn.MaxPool2d(2), _relu()),
            *(nn.Conv2d(32, 64, 3), nn.MaxPool2d(2), _relu()),
            *(nn.Conv2d(64, 128, 3), nn.MaxPool2d(2), _relu()),
        ]
        super().__init__(features, [nn.Linear(86_528, 128), _relu(), nn.Dropout(0.5), nn.Linear(128, 2 * findings)])

    def log_odds(self, outputs: Tensor) -> Tensor:
        """A softmax over two outputs is the sigmoid of their difference."""
        return outputs[:, 1::2].float() - outputs[:, ::2].float()


class CovidCnn(_FromScratch):
    input_side = 150
    map_span = (15, 120)

    def __init__(self, findings: int) -> None:
        features = [
            *(FoldingConv2d(3, 32, 5, stride=2), nn.MaxPool2d(3, stride=1), _relu()),
            *(nn.Conv2d(32, 32, 3), nn.MaxPool2d(2, stride=1), _relu()),
            *(nn.Conv2d(32, 64, 3), _relu()),
            *(nn.Conv2d(64, 64, 5), _relu()),
            *(nn.Conv2d(64, 64, 3), nn.MaxPool2d(2), _relu()),
        ]
        head = [
            *(nn.Linear(57_600, 64), _relu(), nn.Dropout(0.5)),
            *(nn.Linear(64, 64), _relu(), nn.Dropout(0.5)),
            nn.Linear(64, findings),
        ]
        super().__init__(features, head)


CNNS: dict[str, Callable[[int], Classifier]] = {"pneumonia-cnn": PneumoniaCnn, "covid-cnn": CovidCnn}
