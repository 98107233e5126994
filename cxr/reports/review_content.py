"""Everything that a review page shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cxr.audit.summary import Audit
from cxr.evaluation.localisation import HitRates
from cxr.evaluation.operating_point import OperatingPoint
from cxr.evaluation.subgroups import Subgroup
from cxr.gate.comparisons import Pair
from cxr.gate.criteria import Verdict
from cxr.gate.findings import Evidence
from cxr.gate.verdict import Judgement
from cxr.model.folder import ModelSpec
from cxr.scorers.side_by_side import Beside
from cxr.settings import Settings


@dataclass(frozen=True)
class Relabelling:
    """Held-out labels that changed or went since they were first scored; `gone` images left the study."""

    altered: pd.DataFrame  # a row for each image and finding
    gone: int
    newly_gone: int  # since the last promotion
    judgement: Judgement | None  # under the first labels


@dataclass(frozen=True)
class Champion:
    version: int
    spec: ModelSpec
    verdict: Verdict  # on which it was approved
    changes: Sequence[tuple[str, str, str, str]]


@dataclass(frozen=True)
class ChampionComparison:
    """On one finding. `is_new` marks the pair's patients who joined since the champion's review."""

    point: OperatingPoint
    threshold_was: str
    pair: Pair
    is_new: pd.Series
    missed: int
    worst_missed: pd.DataFrame


@dataclass(frozen=True)
class Localisation:
    rates: HitRates
    examples: pd.DataFrame


@dataclass(frozen=True)
class FindingContent:
    point: OperatingPoint
    threshold_was: str
    evidence: Evidence
    subgroups: list[Subgroup]
    versus: ChampionComparison | None
    localisation: Localisation | None
    worst: pd.DataFrame  # the ill with the lowest scores and the healthy with the highest, with their `views`
    validation: pd.DataFrame | None  # its held-out probabilities, if the study still has them
    others: list[Beside]  # the candidate and the scorers of promotion.scorers, if there are any


@dataclass(frozen=True)
class ReviewContent:
    model_name: str
    version: int
    made: str
    spec: ModelSpec
    settings: Settings
    judgement: Judgement
    findings: dict[str, FindingContent]  # those that the candidate reports
    champion: int | None
    versus: Champion | None
    relabelling: Relabelling
    cautions: list[str]
    is_objected_to: bool  # so that even a pass needs an override
    trained_on: dict[str, int] | None  # images by split, if that was other data than today's
    images: pd.DataFrame
    unchecked_ancestors: set[str]  # the names of those whose patients may not be recognised here
    unfit_boxes: int
    unusable_scorers: list[str]
    audit: Audit
    leaderboard: list[dict[str, Any]]
    looks_in_all: int
    hashes: dict[str, str]
