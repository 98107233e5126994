"""A model is a folder: `model.json` and `weights.safetensors`. No pickle, and no patient identifier."""

import shutil
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from cxr.errors import CxrError, check_format
from cxr.evaluation.calibration import Calibration
from cxr.files import file_digest, read_json, write_json

FORMAT = 1
SPEC = "model.json"
WEIGHTS = "weights.safetensors"


class Preprocessing(BaseModel):
    """The image is squashed to `stored_side` and rounded to 8 bits, then resized to `input_side`."""

    stored_side: int
    input_side: int
    standardisation: Literal["per image"] = "per image"


class ModelSpec(BaseModel):
    format: int = FORMAT
    task: str
    architecture: str
    preprocessing: Preprocessing
    classes: tuple[str, str]  # negative, positive
    calibration: Calibration
    threshold: float
    synthetic: bool
    weights_sha256: str
    key_id: str
    seen: list[str]  # keyed fingerprints of the patients and images that it was fitted or tuned on


def write_model(folder: Path, spec: ModelSpec, weights: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(weights, folder / WEIGHTS)
    write_json(folder / SPEC, spec.model_dump(mode="json"))


def read_spec(folder: Path) -> ModelSpec:
    if not (folder / SPEC).is_file() or not (folder / WEIGHTS).is_file():
        raise CxrError(f"{folder} is not a model folder: it needs {SPEC} and {WEIGHTS}. Check the path.")
    try:
        content = read_json(folder / SPEC)
        check_format(f"The model in {folder}", content["format"], FORMAT)
        spec = ModelSpec.model_validate(content)
    except (ValueError, KeyError, ValidationError) as error:
        raise CxrError(f"{folder / SPEC} is damaged. Restore the model folder.") from error
    if file_digest(folder / WEIGHTS) != spec.weights_sha256:
        raise CxrError(f"{folder / WEIGHTS} is not the file that {SPEC} describes. Restore the model folder.")
    return spec


def model_digest(folder: Path) -> str:
    """Names the whole model, since its description holds the hash of its weights."""
    return file_digest(folder / SPEC)
