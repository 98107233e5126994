"""A model folder as an MLflow model, and MLflow's scoring server around one."""

import socket
import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from cxr.errors import CxrError

# cxr itself is not on PyPI, where its name would fetch something else.
_REQUIREMENTS = [
    "torch",
    "timm",
    "safetensors",
    "numpy",
    "scipy",
    "pandas",
    "pillow",
    "pydicom",
    "imagecodecs",
    "pydantic",
    "tqdm",
]
_SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "image")]),
    Schema([ColSpec("double", "probability"), ColSpec("string", "prediction"), ColSpec("string", "status")]),
)


def packaged(keep: Callable[..., Any], folder: Path) -> Any:
    """`keep` is MLflow's `log_model` or `save_model`, with its destination."""
    # The warning asks for an input example, which would be a patient's image.
    with warnings.catch_warnings(action="ignore"):
        return keep(
            python_model=str(Path(__file__).with_name("mlflow_model.py")),
            artifacts={"model": str(folder)},
            signature=_SIGNATURE,
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in _REQUIREMENTS],
        )


def load_packaged(folder: Path, device: str | None) -> Any:
    with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        packaged(partial(mlflow.pyfunc.save_model, f"{scratch}/model", model_config={"device": device}), folder)
        return mlflow.pyfunc.load_model(f"{scratch}/model")


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise CxrError(f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port.") from error


def serve(model: Any, listener: socket.socket) -> None:
    """In this process, until it is told to stop: `mlflow models serve` starts children that can outlive it."""
    import uvicorn
    from mlflow.pyfunc import scoring_server

    uvicorn.Server(uvicorn.Config(scoring_server.init(model), log_level="warning")).run([listener])
