"""The review page, for the board, and its copy without images or paths, for MLflow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cxr.audit.summary import Audit
from cxr.evaluation.cases import Cases
from cxr.evaluation.metrics import summarise
from cxr.evaluation.subgroups import Subgroup, subgroups
from cxr.gate.comparisons import Pair
from cxr.gate.criteria import Verdict, percent
from cxr.gate.looks import tail_at
from cxr.gate.verdict import Evidence, Judgement
from cxr.model.folder import ModelSpec
from cxr.reports import figures
from cxr.reports.pages import data_url, render, thumbnail
from cxr.reports.plots import evaluation_plots
from cxr.settings import Settings


@dataclass(frozen=True)
class Relabelling:
    """Held-out images whose label changed or went since it was first scored; `gone` ones left the study."""

    altered: pd.DataFrame
    gone: int
    newly_gone: int  # since the last promotion
    judgement: Judgement | None  # under the first labels


@dataclass(frozen=True)
class ChampionComparison:
    """The champion beside the candidate. `is_new` marks the pair's patients who joined since its review."""

    version: int
    spec: ModelSpec
    verdict: Verdict  # on which it was approved
    threshold_was: str
    changes: Sequence[tuple[str, str, str, str]]
    pair: Pair
    is_new: pd.Series
    missed: pd.DataFrame


@dataclass(frozen=True)
class ReviewContent:
    model_name: str
    version: int
    made: str
    spec: ModelSpec
    settings: Settings
    judgement: Judgement
    evidence: Evidence
    subgroups: list[Subgroup]
    threshold_was: str
    champion: int | None
    versus: ChampionComparison | None
    relabelling: Relabelling
    cautions: list[str]
    trained_on: dict[str, int] | None  # images by split, if that was other data than today's
    images: pd.DataFrame
    audit: Audit
    leaderboard: list[dict[str, Any]]
    looks_in_all: int
    hashes: dict[str, str]


def review_pages(content: ReviewContent) -> tuple[str, str]:
    """The full page and the public one. The public one is never given the cases."""
    versus, test, settings = content.versus, content.evidence.test, content.settings
    prevalence, smallest = settings.evaluation.prevalence, settings.promotion.subgroup_min_patients
    curves = {f"version {content.version}": test}
    comparisons, cases = {}, {"missed": [], "altered": content.relabelling.altered.to_dict("records")}
    if versus:
        ours, theirs = versus.pair.candidate, versus.pair.reference
        if len(ours) == len(test):
            curves[f"champion, version {versus.version}"] = theirs
        comparisons = {
            "all": [summarise(part, prevalence) for part in (ours, theirs)],
            "new": [summarise(part[versus.is_new], prevalence) for part in (ours, theirs)],
            "gained": int(((ours["label"] == 1) & Cases.of(ours).correct & ~Cases.of(theirs).correct).sum()),
            "subgroups": {(group.attribute, group.name): group.summary for group in subgroups(theirs, smallest)},
        }
        missed = versus.missed.sort_values("probability").to_dict("records")
        cases["missed"] = [case | {"views": [thumbnail(view, 224) for view in case["views"]]} for case in missed]
    plots = evaluation_plots(curves, content.spec.synthetic)
    by_split = dict(list(content.images.groupby("split")))
    values = {
        "content": content,
        "versus": versus,
        "synthetic": content.spec.synthetic,
        "figures": figures,
        "summary": summarise(test, prevalence),
        "comparisons": comparisons,
        "refused": _refused,
        "chance": percent(float(f"{tail_at(content.judgement.look or 1):.2g}")),
        "external": {
            name: (summarise(part, prevalence), subgroups(part, smallest))
            for name, part in content.evidence.external.items()
        },
        "plots": {name: data_url(png, "image/png") for name, png in plots.items()},
        "splits": {
            split: (part["group"].nunique(), int(part["label"].sum()), int((part["label"] == 0).sum()))
            for split in dict.fromkeys(["train", "val", "test", *by_split])
            if (part := by_split.get(split)) is not None
        },
    }
    return render("review.html", **values, cases=cases), render("review.html", **values, cases=None)


def _refused(cases: pd.DataFrame) -> tuple[int, int]:
    """Among the positive images, and among the negative."""
    labels = cases.loc[cases["refusal"] != "", "label"]
    return int((labels == 1).sum()), int((labels == 0).sum())
