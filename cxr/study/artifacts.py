"""Each file that cxr writes under `outputs/`, declared once.

Its reader, what git and MLflow get of it, and whether a withdrawal searches it, all follow from the declaration.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

import pandas as pd
from pydantic import BaseModel, TypeAdapter, ValidationError

from cxr import formats
from cxr.audit.summary import Audit
from cxr.errors import CxrError
from cxr.files import read_csv, read_json, write_csv, write_json
from cxr.model.folder import SPEC, ModelSpec, TrainedModel
from cxr.study import Study

Content = TypeVar("Content")
ALL: list["Artifact"] = []


@dataclass(eq=False)
class Artifact:
    """A file or a folder. One without a `format` states none, since its stage can always make it again."""

    name: str
    _: KW_ONLY
    format: int | None = None
    names_patients: bool = False
    copied_to: Literal["git", "mlflow"] | None = None
    opening: ClassVar[bytes]  # by which a copy is known in DVC's cache, where files have no names

    def __post_init__(self) -> None:
        assert not (self.names_patients and self.copied_to)
        self.path = f"outputs/{self.name}"
        ALL.append(self)

    def at(self, study: Study) -> Path:
        return study.root / self.path


class Page(Artifact):
    """Or a folder of pages."""

    opening = b"<!doctype html>"


class LedgerFile(Artifact):
    opening = formats.UNKEYED_LEDGER


@dataclass(eq=False)
class Table(Artifact):
    """Its columns are text, except for labels and those in `types`."""

    types: Mapping[str, type] = field(default_factory=dict)
    opening = b"path,"

    def read(self, study: Study) -> pd.DataFrame:
        table = read_csv(self.at(study))
        if self.format:
            formats.require_known(self.name, max(map(int, table["format_version"]), default=0), self.format)
        return table.astype(dict.fromkeys(table.filter(regex=r"^label(\.|$)"), int) | dict(self.types))

    def write(self, study: Study, table: pd.DataFrame) -> None:
        assert table.columns[0] == "path" or not self.names_patients
        write_csv(self.at(study), table.assign(format_version=self.format) if self.format else table)


@dataclass(eq=False)
class Document(Artifact, Generic[Content]):
    schema: type[Content]

    def read(self, study: Study) -> Content:
        try:
            content = read_json(self.at(study))
            if self.format:
                formats.require_known(self.name, content.get("format", 0), self.format)
            return TypeAdapter(self.schema).validate_python(content)
        except (ValidationError, FileNotFoundError) as error:
            raise CxrError(f"{self.path} is missing, or from an earlier cxr. Make it again: cxr run") from error

    def write(self, study: Study, content: Content) -> None:
        write_json(self.at(study), TypeAdapter(self.schema).dump_python(content, mode="json"))


class FitSummary(BaseModel):
    recipe: str
    settings: dict[str, Any]
    metrics: dict[str, int | float]
    weights_sha256: str
    trials: int  # how many of its rows in the leaderboard are models that it compared
    val_aucs: dict[str, float] = {}  # by finding, if the task has several


class Fits(BaseModel):
    format: int = formats.FITS
    synthetic: bool
    fits: list[FitSummary]  # the best first


_SIZES = {"width": int, "height": int, "bytes": int}
MANIFEST = Table("manifest.csv", _SIZES, format=formats.MANIFEST, names_patients=True)

COHORT = Table("cohort.csv", _SIZES, format=formats.MANIFEST, names_patients=True)
EXCLUDED = Table("excluded.csv", names_patients=True)
DUPLICATES = Table("duplicates.csv", names_patients=True)
AUDIT = Document("audit.json", Audit, copied_to="mlflow")
AUDIT_PAGE = Page("audit.html", names_patients=True)

LEDGER = LedgerFile("ledger.json", format=formats.LEDGER, names_patients=True)  # only an unkeyed one does
SPLITS = Table("splits.csv", names_patients=True)
DEVELOPMENT = Table("development.csv", {"fold": int}, names_patients=True)
UNUSED = Table("unused.csv", names_patients=True)

TRAINING = Artifact("training")  # also holds the files that `model.json` will name
TRAINED_MODEL = Document("training/trained_model.json", TrainedModel)
FITS = Document("training/fits.json", Fits, format=formats.FITS)
HISTORY = Table("training/history.csv")
VALIDATION = Table("training/validation.csv", {"refused": int})  # a row for each image of development.csv in a fold
VALIDATION_METRICS = Document("validation.json", dict[str, float])
LEADERBOARD = Table("leaderboard.csv", copied_to="mlflow")
LEADERBOARD_PAGE = Page("leaderboard.html", copied_to="mlflow")

MODEL = Artifact("model")
MODEL_SPEC = Document(f"model/{SPEC}", ModelSpec, format=formats.MODEL)

PREDICTIONS = Table("predictions.csv", {"probability": float, "predicted": int}, names_patients=True)
EVALUATION = Document("evaluation.json", dict[str, Any], copied_to="mlflow")
METRICS = Document("metrics.json", dict[str, Any], copied_to="git")
PLOTS = {name: Table(f"plots/{name}.csv") for name in ("roc", "precision_recall", "reliability", "confusion")}

REVIEWS = Page("reviews", names_patients=True)
MONITORING = Page("monitoring")
VERSIONS = Page("versions.html")
# These may name patients who are not the study's, so any withdrawal deletes them whole.
EVALUATIONS, RECHECKS = Artifact("evaluations"), Artifact("rechecks")


def copied_to(place: str) -> list[Artifact]:
    return [artifact for artifact in ALL if artifact.copied_to == place]
