"""Network architectures by name."""

from collections.abc import Callable

from cxr.errors import CxrError
from cxr.models.cnns import Classifier, CovidCnn, PneumoniaCnn

ARCHITECTURES: dict[str, Callable[[], Classifier]] = {"pneumonia-cnn": PneumoniaCnn, "covid-cnn": CovidCnn}

__all__ = ["ARCHITECTURES", "Classifier", "build"]


def build(name: str) -> Classifier:
    """A freshly initialised network. It returns logits: the softmax or sigmoid is left to the caller."""
    if name not in ARCHITECTURES:
        raise CxrError(f"There is no architecture {name!r}. Choose one of: {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name]()
