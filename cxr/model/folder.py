"""A model is a folder: `model.json`, safetensors weights and a test image. No pickle, and no patient identifier."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from cxr import formats
from cxr.errors import CxrError
from cxr.evaluation.operating_point import OperatingPoint
from cxr.files import file_digest, read_json
from cxr.formats import STORED_SIDE
from cxr.imaging.reader import READER_VERSION
from cxr.model.appearance import Appearance
from cxr.model.drift_reference import Reference
from cxr.networks.architecture import Architecture, ensemble_name
from cxr.settings import Accepted

SPEC, GUARD, SELF_CHECK = "model.json", "guard.safetensors", "self_check.png"


def weights_file(member: int) -> str:
    return f"weights-{member + 1}.safetensors" if member else "weights.safetensors"


class Member(BaseModel):
    architecture: Architecture
    input_side: int
    sha256: str


class Preprocessing(BaseModel):
    """The image is decoded, squashed to `stored_side` and rounded to 8 bits, then resized for each member."""

    reader: int  # the version of the decoding
    stored_side: int
    standardisation: Literal["per image"] = "per image"

    @classmethod
    def at(cls, side: int | None = None) -> Self:
        """Today's, for networks whose input has this side."""
        return cls(reader=READER_VERSION, stored_side=max(STORED_SIDE, side or 0))


class GuardSpec(BaseModel):
    sha256: str
    trims_borders: bool = True


class SelfCheck(BaseModel):
    """What the members and the guard gave for the folder's synthetic image when the model was made."""

    sha256: str
    logits: list[float]
    guard_logit: float


class Ancestor(BaseModel):
    """A model whose weights another started from. `seen` was made with the key `key_id`, of its own study."""

    task: str
    subject: str
    digest: str
    synthetic: bool
    key_id: str
    seen: list[str]

    @property
    def name(self) -> str:
        return f"{self.task}-{self.digest[:8]}"


class TrainedModel(BaseModel):
    """A model before its calibration. Its logits are the mean of its members'."""

    members: list[Member] = Field(min_length=1)
    outputs: int = 1  # one for each finding that it learnt
    preprocessing: Preprocessing
    synthetic: bool
    guard: GuardSpec | None
    self_check: SelfCheck | None
    reference: Reference | None
    appearance: Appearance | None = None
    ancestors: list[Ancestor] = []  # the nearest first

    @model_validator(mode="after")
    def _has_all_parts_or_none(self) -> Self:
        if len({part is None for part in (self.guard, self.self_check, self.reference)}) > 1:
            raise ValueError("a part is missing")
        return self

    @property
    def architecture(self) -> str:
        return ensemble_name(member.architecture for member in self.members)

    @property
    def weights_sha256(self) -> str:
        return "+".join(member.sha256 for member in self.members)

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each, by name."""
        parts = {weights_file(number): member for number, member in enumerate(self.members)}
        named = (*parts.items(), (GUARD, self.guard), (SELF_CHECK, self.self_check))
        return {name: part.sha256 for name, part in named if part}


class ModelSpec(TrainedModel):
    format: int = formats.MODEL
    task: str
    findings: list[OperatingPoint] = Field(min_length=1)
    set_aside: dict[str, str] = {}  # the findings of its task that it does not report, and why
    accepted: Accepted
    key_id: str
    seen: list[str]  # keyed fingerprints of the patients and images that it was fitted or tuned on

    @property
    def has_several(self) -> bool:
        """By its task, so that the shape of its answers stays the same when a rare finding joins them."""
        return len(self.findings) + len(self.set_aside) > 1

    @property
    def finding_names(self) -> list[str]:
        return [point.finding for point in self.findings]

    @property
    def subject(self) -> str:
        if self.has_several:
            return ", ".join(self.finding_names)
        return "{1} against {0}".format(*self.findings[0].classes)


def read_spec(folder: Path, accepted: Accepted | None = None) -> ModelSpec:
    """`accepted` is for a model that does not state its own."""
    if not (folder / SPEC).is_file():
        raise CxrError(f"{folder} is not a model folder: it has no {SPEC}. Check the path.")
    try:
        what, fallback = f"The model in {folder}", (accepted or Accepted()).model_dump()
        spec = ModelSpec.model_validate(formats.current_model(what, read_json(folder / SPEC), fallback))
    except (ValueError, KeyError, TypeError) as error:
        raise CxrError(f"{folder / SPEC} is damaged. Restore the model folder.") from error
    for name, digest in spec.files.items():
        if not ((folder / name).is_file() and file_digest(folder / name) == digest):
            raise CxrError(f"{folder / name} is not the file that {SPEC} describes. Restore the model folder.")
    return spec


def lineage(folder: Path) -> list[Ancestor]:
    """The ancestors of a model that starts from this one."""
    spec = read_spec(folder)
    about = spec.model_dump(include={"task", "synthetic", "key_id", "seen"})
    return [Ancestor(**about, subject=spec.subject, digest=model_digest(folder)), *spec.ancestors]


def model_digest(folder: Path) -> str:
    """Names the whole model, since its description holds the hash of its weights."""
    return file_digest(folder / SPEC)


def as_registered(folder: Path, version: int, digest: str) -> Path:
    if not ((folder / SPEC).is_file() and model_digest(folder) == digest):
        raise CxrError(f"The files of version {version} changed after it was registered. Restore them from a backup.")
    return folder
