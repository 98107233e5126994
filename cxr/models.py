"""The published networks, as `cxr.models.build`."""

from cxr.networks.architecture import Architecture
from cxr.networks.classifier import Classifier


def build(name: str) -> Classifier:
    """A freshly initialised network. It returns logits: the softmax or sigmoid is left to the caller."""
    return Architecture(name).build(findings=1)
