"""Network architectures by name."""

from collections.abc import Callable, Mapping

from torch import Tensor

from cxr.errors import CxrError
from cxr.models.classifier import Classifier
from cxr.models.cnns import CovidCnn, PneumoniaCnn
from cxr.models.heads import Head

ARCHITECTURES: dict[str, Callable[[], Classifier]] = {"pneumonia-cnn": PneumoniaCnn, "covid-cnn": CovidCnn}
_WITH_HEAD = "+head"

__all__ = ["ARCHITECTURES", "Classifier", "architecture_name", "build", "restore"]


def build(name: str) -> Classifier:
    """A freshly initialised network. It returns logits: the softmax or sigmoid is left to the caller."""
    if name not in ARCHITECTURES:
        raise CxrError(f"There is no architecture {name!r}. Choose one of: {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name]()


def architecture_name(backbone: str, head: int) -> str:
    return f"{backbone}{_WITH_HEAD}{head}"


def restore(architecture: str, weights: Mapping[str, Tensor]) -> Classifier:
    """A trained network, of a name that `build` takes or that `architecture_name` gave. It needs no download."""
    name, _, head = architecture.rpartition(_WITH_HEAD)
    if name:
        from cxr.models.backbones import Backbone, BackboneClassifier  # timm is slow to import

        backbone = Backbone(name)
        network: Classifier = BackboneClassifier(backbone, Head(int(head), backbone.width))
    else:
        network = build(architecture)
    network.load_state_dict(weights)
    return network.eval()
