"""The typed settings of `params.yaml`. A recipe's own are in its module."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WrapValidator,
    field_validator,
    model_validator,
)

from cxr import formats

AUTO = "auto"


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_optional_list(value: Any) -> Any:
    return [] if value is None else _as_list(value)


def _as_labels(value: Any) -> list[Any]:
    """YAML reads the labels `1` and `true` as a number and a boolean."""
    return [str(item) if isinstance(item, int | float) else item for item in _as_list(value)]


def _each_once(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("must name each one once")
    return values


def _as_map(value: Any) -> Any:
    """A finding that needs no settings may be given by its name alone."""
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        value = dict.fromkeys(_each_once(value))
    if not isinstance(value, dict):
        return {} if value is None else value
    _each_once([_spelt_alike(str(name)) for name in value])
    return {name: {} if own is None else own for name, own in value.items()}


def _spelt_alike(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.casefold())


def _fit_to_name_a_finding(name: str) -> str:
    """It becomes part of the names of metrics, columns and files."""
    if not re.fullmatch(r"[^\W\d_][\w -]{0,59}", name):
        raise ValueError("a finding's name starts with a letter, and has up to 60 letters, digits, spaces, - and _")
    return name


def _or_auto(allowed: str) -> WrapValidator:
    def checked(value: Any, check: Callable[[Any], Any]) -> Any:
        try:
            return check(value)
        except ValidationError as error:
            raise ValueError(f"must be auto or {allowed}") from error

    return WrapValidator(checked)


class Alternatives(tuple[Any, ...]):
    """The values of a setting that is given as a list. `recipes.candidates` puts each in its place in turn."""


def _one_or_alternatives(value: Any, check: Callable[[Any], Any]) -> Any:
    if not isinstance(value, list):
        return check(value)
    if not value:
        raise ValueError("must be one value, or a list of values to compare")
    first, *others = _each_once(list(map(check, value)))
    return Alternatives([first, *others]) if others else first


Item = TypeVar("Item")
Number = BeforeValidator(_refuse_boolean)
Share = Annotated[float, Field(gt=0, lt=1), Number]
Count = Annotated[int, Field(ge=1), Number]
ShareOrAuto = Annotated[Share | Literal["auto"], _or_auto("a share between 0 and 1")]
Texts = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_optional_list)]
Seed = Annotated[int, Field(ge=0, lt=2**32), Number]
Text = Annotated[str, Field(min_length=1)]
Labels = Annotated[list[str], Field(min_length=1), BeforeValidator(_as_labels)]
Seconds = Annotated[int, Field(ge=0), Number]
RemoteName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
BlockSlug = Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9-]+$")]
Heading = str | Literal[False] | None
Several = Annotated[list[Item], Field(min_length=1), BeforeValidator(_as_list), AfterValidator(_each_once)]
Comparable = Annotated[
    Item,
    WrapValidator(_one_or_alternatives),
    PlainSerializer(lambda value: list(value) if isinstance(value, Alternatives) else value),
]
HeadNumber = Annotated[int, Field(ge=1, le=15), Number]
ReaderRule = Literal["majority", "any", "unanimous"]
FindingName = Annotated[str, AfterValidator(_fit_to_name_a_finding)]
ByFinding = Annotated[dict[FindingName, Item], BeforeValidator(_as_map)]
WEIGHTS_SUFFIX = ".safetensors"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @property
    def alternatives(self) -> dict[str, Alternatives]:
        return {key: value for key, value in self if isinstance(value, Alternatives)}


class FindingSettings(Section):
    """Unset, the finding is positive under its own name, and negative where a label names others or none."""

    positive: Labels | None = None
    negative: Labels | None = None

    @model_validator(mode="after")
    def _classes_differ(self) -> Self:
        positive, negative = ({name.casefold() for name in names or []} for names in (self.positive, self.negative))
        if both := positive & negative:
            raise ValueError(f"a label may be in positive or in negative, but {min(both)!r} is in both")
        if "" in positive:
            raise ValueError("a blank label may be negative, but not positive")
        return self


class TaskSettings(FindingSettings):
    """`positive` and `negative` are the short way to write one finding."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,59}$")]
    findings: ByFinding[FindingSettings] = {}
    other_findings: Texts = []
    readers: ReaderRule = "majority"

    @model_validator(mode="after")
    def _is_written_one_way(self) -> Self:
        if self.findings and (self.positive or self.negative):
            raise ValueError(
                "task.positive and task.negative cannot stand beside task.findings. "
                "Move them into task.findings, under their finding's name, and leave null in their place"
            )
        if not (self.findings or (self.positive and self.negative)):
            raise ValueError("it needs both task.positive and task.negative, or else task.findings")
        return self


class Columns(Section):
    """Headings in a label table. An unset one is looked for under its usual names; false means none."""

    file: Heading = None
    accession: Heading = None
    study_uid: Heading = None
    instance_uid: Heading = None
    label: Heading = None
    answer: Heading = None
    reader: Heading = None
    patient: Heading = None
    issuer: Heading = None
    sex: Heading = None
    age: Heading = None
    view: Heading = None
    modality: Heading = None
    site: Heading = None
    scanner: Heading = None
    date: Heading = None
    box_x: Heading = None
    box_y: Heading = None
    box_width: Heading = None
    box_height: Heading = None
    box_right: Heading = None
    box_bottom: Heading = None


class Accepted(Section):
    """Which images a study uses, and so which its models score."""

    views: Annotated[list[Text], Field(min_length=1), BeforeValidator(_as_list)] = ["PA", "AP", "frontal"]
    keep_secondary_captures: bool = False


class DataSettings(Accepted):
    columns: Columns = Columns()
    subgroups: Annotated[Texts, AfterValidator(_each_once)] = []
    date_format: str | None = None
    patient_pattern: str | None = None
    external_shares_patient_ids: bool = True
    starting_model_shares_patient_ids: bool = True
    max_unreadable: Annotated[float, Field(ge=0, le=1), Number] = 0.01
    min_patients: Annotated[int, Field(ge=5), Number] = 10

    @field_validator("patient_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"must be a regular expression ({error})") from error
        return pattern


class SplitSettings(Section):
    train: ShareOrAuto = 0.7
    val: ShareOrAuto = 0.2
    test: ShareOrAuto = 0.1
    folds: Annotated[Annotated[Count, Field(le=10)] | Literal["auto"], _or_auto("a number from 1 to 10")] = "auto"
    seed: Seed = 0
    balance: Literal["sample", "undersample"] = "sample"

    @model_validator(mode="after")
    def _shares_add_up(self) -> Self:
        given = [float(share) for share in (self.train, self.val, self.test) if share != AUTO]
        if not (math.isclose(sum(given), 1, abs_tol=1e-6) if len(given) == 3 else sum(given) < 1 - 1e-6):
            raise ValueError(
                f"split.train, split.val and split.test must add up to 1, with room for any that is auto, "
                f"but are {self.train}, {self.val} and {self.test}"
            )
        return self


class TrainSettings(Section):
    recipes: list[str] = []
    epochs: Comparable[Count | None] = None
    batch_size: Comparable[Annotated[int, Field(ge=2), Number] | None] = None
    lr: Comparable[Share | None] = None
    patience: Count | None = None
    seed: Seed = 0
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] | None = None
    scheduler: Text | None = None
    precision: Literal["auto", "fp32"] = "auto"
    augmentation: Comparable[Literal["wide", "strong", "light", "none"] | None] = None
    mirror: Comparable[bool | None] = None


class ThresholdRule(Section):
    method: Literal["sensitivity", "specificity", "youden", "fixed"] = "sensitivity"
    sensitivity: Annotated[
        Annotated[float, Field(gt=0, le=1), Number] | Literal["auto"], _or_auto("above 0, up to 1")
    ] = 0.95
    specificity: Share = 0.9
    confidence: Share | None = None
    value: Share | None = None

    @model_validator(mode="after")
    def _fits_method(self) -> Self:
        if (self.method == "fixed") != (self.value is not None):
            raise ValueError("threshold.value and threshold.method: fixed go together; set both or neither")
        if self.confidence is not None and self.method != "sensitivity":
            raise ValueError("threshold.confidence needs threshold.method: sensitivity")
        return self


class ThresholdSettings(ThresholdRule):
    findings: ByFinding[ThresholdRule] = {}  # a finding's own rule stands in place of the whole of this one

    def of(self, finding: str) -> ThresholdRule:
        return self.findings.get(finding, self)


class EvaluationSettings(Section):
    prevalence: Share | None = None
    prevalences: ByFinding[Share] = {}

    def prevalence_of(self, finding: str) -> float | None:
        return self.prevalences.get(finding, self.prevalence)


class Floors(Section):
    min_sensitivity: Share | None = None
    min_specificity: Share | None = None


class NamedScorer(Section):
    """As `cxr evaluate --scores` takes it."""

    table: Text
    columns: Texts = []
    threshold: Annotated[float, Number] | dict[str, float] | None = None


class PromotionSettings(Section):
    approval: Literal["manual", "on-pass"] = "manual"
    min_sensitivity: Share = 0.90
    min_specificity: Share = 0.70
    auc_margin: Share = 0.02
    operating_point_margin: Share = 0.05
    max_refused: Share = 0.05
    subgroup_min_patients: Count = 30
    permitted_changes: Texts = []
    findings: Annotated[Texts, AfterValidator(_each_once)] = []  # those that gate promotion
    floors: ByFinding[Floors] = {}
    scorers: Annotated[dict[Text, NamedScorer], BeforeValidator(lambda given: given or {})] = {}

    def of(self, finding: str) -> Self:
        """With that finding's floors."""
        return self.model_copy(update=self.floors.get(finding, Floors()).model_dump(exclude_none=True))

    @model_validator(mode="before")
    @classmethod
    def _as_current(cls, stored: Any) -> Any:
        return formats.current_policy(stored) if isinstance(stored, dict) else stored


class AutomationSettings(Section):
    inbox: Text | None = "inbox"
    settle_seconds: Seconds = 600
    pull: RemoteName | None = None
    push: RemoteName | None = None
    git_remote: RemoteName | None = None
    notify: Annotated[list[BlockSlug], BeforeValidator(_as_optional_list)] = []
    retry_seconds: Annotated[list[Seconds], Field(max_length=20), BeforeValidator(_as_optional_list)] = [60, 600, 3600]


class ModelCard(Section):
    """What only a person can say. The review shows an unset field as empty."""

    intended_use: str | None = None
    population: str | None = None
    reference_standard: str | None = None
    limitations: str | None = None
    owner: str | None = None


class Settings(Section):
    # DVC stops on a section that a stage lists and the file lacks, so these have no default.
    task: TaskSettings
    data: DataSettings
    split: SplitSettings
    train: TrainSettings
    threshold: ThresholdSettings
    evaluation: EvaluationSettings
    promotion: PromotionSettings
    automation: AutomationSettings = AutomationSettings()  # `cxr run` writes it into a file that lacks it
    model_card: ModelCard = ModelCard()

    @model_validator(mode="after")
    def _names_the_tasks_findings(self) -> Self:
        named: dict[str, Iterable[str]] = {
            "threshold.findings": self.threshold.findings,
            "evaluation.prevalences": self.evaluation.prevalences,
            "promotion.findings": self.promotion.findings,
            "promotion.floors": self.promotion.floors,
        }
        for key, names in named.items():
            if unknown := [name for name in names if name not in self.task.findings]:
                allowed = ", ".join(self.task.findings) or "none"
                raise ValueError(f"{key} names {unknown[0]!r}. The names in task.findings are: {allowed}")
        if len(self.task.findings) > 1 and self.evaluation.prevalence:
            raise ValueError(
                "each finding has a prevalence of its own, so unset evaluation.prevalence and give "
                f"evaluation.prevalences, such as {{{next(iter(self.task.findings))}: 0.05}}"
            )
        return self
