"""A model is a folder: `model.json`, safetensors weights and a test image. No pickle, and no patient identifier."""

import shutil
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, field_validator, model_validator

from cxr.config import Accepted
from cxr.data.classes import negative_name
from cxr.errors import CxrError, check_format
from cxr.evaluation.calibration import Calibration
from cxr.evaluation.reference import Reference
from cxr.files import file_digest, read_json, write_json
from cxr.inference.parts import GUARD, SELF_CHECK, WEIGHTS

FORMAT = 3
SPEC = "model.json"


class Preprocessing(BaseModel):
    """The image is decoded, squashed to `stored_side` and rounded to 8 bits, then resized to `input_side`."""

    reader: int = 1  # the version of the decoding, which formats 1 and 2 do not state
    stored_side: int
    input_side: int
    standardisation: Literal["per image"] = "per image"


class SelfCheck(BaseModel):
    """What the network and the guard gave for the folder's synthetic image when the model was made."""

    logit: float
    guard_logit: float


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
    # Format 1 has none of these.
    guard_sha256: str | None = None
    self_check_sha256: str | None = None
    self_check: SelfCheck | None = None
    reference: Reference | None = None
    accepted: Accepted | None = None  # from format 3

    @field_validator("classes")
    @classmethod
    def _claims_no_more_than_absence(cls, classes: tuple[str, str]) -> tuple[str, str]:
        """Formats 1 and 2 named the negative class after its first label, such as `normal`."""
        return negative_name(classes[1]), classes[1]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.format > 1 and None in (self.guard_sha256, self.self_check_sha256, self.self_check, self.reference):
            raise ValueError("a part is missing")
        return self


def write_model(folder: Path, spec: ModelSpec, training: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in (WEIGHTS, GUARD, SELF_CHECK):
        shutil.copyfile(training / name, folder / name)
    write_json(folder / SPEC, spec.model_dump(mode="json"))


def read_spec(folder: Path) -> ModelSpec:
    if not (folder / SPEC).is_file():
        raise CxrError(f"{folder} is not a model folder: it has no {SPEC}. Check the path.")
    try:
        content = read_json(folder / SPEC)
        check_format(f"The model in {folder}", content["format"], FORMAT)
        spec = ModelSpec.model_validate(content)
    except (ValueError, KeyError) as error:
        raise CxrError(f"{folder / SPEC} is damaged. Restore the model folder.") from error
    for name, digest in {
        WEIGHTS: spec.weights_sha256,
        GUARD: spec.guard_sha256,
        SELF_CHECK: spec.self_check_sha256,
    }.items():
        if digest and not ((folder / name).is_file() and file_digest(folder / name) == digest):
            raise CxrError(f"{folder / name} is not the file that {SPEC} describes. Restore the model folder.")
    return spec


def model_digest(folder: Path) -> str:
    """Names the whole model, since its description holds the hash of its weights."""
    return file_digest(folder / SPEC)
