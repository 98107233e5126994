"""Everything that the page of `cxr evaluate` shows."""

from dataclasses import dataclass

import pandas as pd

from cxr.evaluation.subgroups import Subgroup
from cxr.gate.verdict import Judgement
from cxr.scorers.side_by_side import Beside
from cxr.settings import Settings


@dataclass(frozen=True)
class Judged:
    """`figures` and `subgroups` are by finding."""

    name: str
    is_champion: bool
    judgement: Judgement
    figures: dict[str, Beside]
    subgroups: dict[str, list[Subgroup]]
    cautions: list[str]


@dataclass(frozen=True)
class EvaluationContent:
    title: str
    made: str
    settings: Settings
    images: pd.DataFrame
    left_out: dict[str, int]
    scorers: list[Judged]
    rival: str  # the scorer that the others are paired with
    synthetic: bool

    @property
    def cautions(self) -> list[str]:
        unknown = int((self.images["patient"] == "").sum())
        text = (
            f"Patient ids are unknown for {unknown:,} of {len(self.images):,} images. Each counts as its own patient, "
            "so the intervals are too narrow if someone has several."
        )
        return [text] if unknown else []

    @property
    def by_finding(self) -> dict[str, list[Beside]]:
        names = dict.fromkeys(name for scorer in self.scorers for name in scorer.figures)
        return {name: [own.figures[name] for own in self.scorers if name in own.figures] for name in names}
