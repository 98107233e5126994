"""A model folder as an MLflow model."""

import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from cxr.model.folder import ModelSpec, read_spec

# cxr itself is not on PyPI, where its name would fetch something else.
_REQUIREMENTS = "torch timm safetensors numpy scipy pandas pillow pydicom imagecodecs pydantic tqdm"
_REQUIREMENTS += " onnx onnxruntime onnxscript platformdirs filelock ruamel.yaml"
LOADER = Path(__file__).with_name("mlflow_model.py")


def signature(spec: ModelSpec) -> ModelSignature:
    which = [ColSpec("long", "position"), ColSpec("string", "finding")] * spec.has_several
    texts = [ColSpec("string", name) for name in ("prediction", "status", "version")]
    return ModelSignature(
        Schema([ColSpec("binary", "image")]), Schema([*which, ColSpec("double", "probability"), *texts])
    )


def log_model(name: str, folder: Path) -> str:
    """In the active run. Returns the logged model's id."""
    # The warning asks for an input example, which would be a patient's image.
    with warnings.catch_warnings(action="ignore"):
        logged = mlflow.pyfunc.log_model(
            name=name,
            python_model=str(LOADER),
            artifacts={"model": folder.as_uri()},
            signature=signature(read_spec(folder)),
            pip_requirements=[f"{package}=={version(package).split('+')[0]}" for package in _REQUIREMENTS.split()],
        )
    return str(logged.model_id)
