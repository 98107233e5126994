"""Train, compare and promote chest X-ray classifiers."""

import importlib
from typing import TYPE_CHECKING, Any

from cxr.errors import CxrError
from cxr.process.environment import turn_off_telemetry

if TYPE_CHECKING:
    from cxr import models
    from cxr.api import create_study, evaluate, open_study
    from cxr.imaging.reader import read_image
    from cxr.promotion.loading import load_model

__all__ = ["CxrError", "create_study", "evaluate", "load_model", "models", "open_study", "read_image"]

turn_off_telemetry()

_HOMES = {"read_image": "cxr.imaging.reader", "load_model": "cxr.promotion.loading"}
_HOMES |= dict.fromkeys(["create_study", "evaluate", "open_study"], "cxr.api")


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `cxr --help` does not wait for torch."""
    if name == "models":
        return importlib.import_module("cxr.models")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("cxr")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'cxr' has no attribute {name!r}")
