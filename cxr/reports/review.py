"""The review page, for the board, and its copy without images or paths, for MLflow."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from cxr.evaluation.cases import Cases
from cxr.evaluation.localisation import is_hit
from cxr.evaluation.metrics import Summary, summarise
from cxr.evaluation.outcomes import Outcomes, other_thresholds
from cxr.evaluation.subgroups import subgroups
from cxr.gate.criteria import percent
from cxr.gate.looks import tail_at
from cxr.labels.finding_rules import negative_name
from cxr.reports.cohort_description import characteristics, kinds_of_negatives
from cxr.reports.pages import data_url, render, thumbnail
from cxr.reports.plots import evaluation_plots, roc_side_by_side
from cxr.reports.review_content import FindingContent, ReviewContent
from cxr.reports.shared_parts import HELPERS

SHOWN_SIDE = 224


def review_pages(content: ReviewContent) -> tuple[str, str]:
    """The full page and the public one. The public one is never given the cases."""
    tested = pd.concat([own.evidence.test for own in content.findings.values()] or [content.images[:0]])
    tested = tested.drop_duplicates("path").reindex(columns=["group", "refusal"])
    by_split = dict(list(content.images.groupby("split")))
    values = {
        "content": content,
        "synthetic": content.spec.synthetic,
        **HELPERS,
        "negative_name": negative_name,
        "tested": {
            "images": len(tested),
            "patients": tested["group"].nunique(),
            "refused": sum(tested["refusal"] != ""),
        },
        "chance": percent(float(f"{tail_at(content.judgement.look or 1):.2g}")),
        "measured": {name: _measured(name, own, content) for name, own in content.findings.items()},
        "characteristics": characteristics(columns := _columns(content.images)),
        "described": list(columns),
        "splits": {
            split: (part["group"].nunique(), int(part["label"].sum()), int((part["label"] == 0).sum()))
            for split in dict.fromkeys(["train", "val", "test", *by_split])
            if (part := by_split.get(split)) is not None
        },
    }
    cases = {
        "altered": content.relabelling.altered.to_dict("records"),
        "findings": {name: _pictures(own) for name, own in content.findings.items()},
    }
    return render("review.html", **values, cases=cases), render("review.html", **values, cases=None)


def _columns(images: pd.DataFrame) -> dict[str, pd.DataFrame]:
    test, development = images.query("split == 'test'"), images.query("split in ('train', 'val')")
    return {
        "Development": development,
        "Test, ill": test.query("label == 1"),
        "Test, healthy": test.query("label == 0"),
    }


def _as_judged(summary: Summary, name: str, content: ReviewContent) -> Summary:
    """A figure has one interval on the page, which is the gate's wherever the gate has one."""
    judged = {
        row.key: row.estimate
        for row in content.judgement.criteria
        if row.finding == name and row.estimate.low is not None
    }
    by_patient = {key: judged.get(key, estimate) for key, estimate in summary.by_patient.items()}
    return summary.model_copy(update={"by_patient": by_patient})


def _measured(name: str, finding: FindingContent, content: ReviewContent) -> dict[str, Any]:
    test, settings = finding.evidence.test, content.settings
    prevalence, smallest = settings.evaluation.prevalence_of(name), settings.promotion.subgroup_min_patients
    curves, comparisons = {f"version {content.version}": test}, {}
    summary, compared = _as_judged(summarise(test, prevalence), name, content), {f"Version {content.version}": test}
    if versus := finding.versus:
        ours, theirs = versus.pair.candidate, versus.pair.reference
        if 0 < len(ours) < len(test):
            compared[f"Version {content.version}, on the patients new to both"] = ours
        if len(ours):
            compared[f"Champion, version {content.champion}" + ", on those" * (len(ours) < len(test))] = theirs
        if len(ours) == len(test):
            curves[f"champion, version {content.champion}"] = theirs
        comparisons = {
            "all": [summary if len(ours) == len(test) else summarise(ours, prevalence), summarise(theirs, prevalence)],
            "new": [summarise(part[versus.is_new], prevalence) for part in (ours, theirs)],
            "gained": int(((ours["label"] == 1) & Cases.of(ours).correct & ~Cases.of(theirs).correct).sum()),
            "subgroups": {(group.attribute, group.name): group.summary for group in subgroups(theirs, smallest)},
        }
    plots = evaluation_plots(curves, content.spec.synthetic) if len(test) else {}
    validation, threshold = finding.validation, finding.point.threshold
    thresholds = {} if validation is None else other_thresholds(validation, threshold)
    return {
        "prevalence": prevalence,
        "summary": summary,
        "compared": compared,
        "negatives": kinds_of_negatives(test),
        "thresholds": thresholds,
        "worse_on_validation": _worse_on_validation(summary, thresholds.get(threshold)),
        "others": [replace(own, summary=summary) if own.calls.cases is test else own for own in finding.others],
        "comparisons": comparisons,
        "others_plot": finding.others
        and data_url(roc_side_by_side(finding.others, content.spec.synthetic), "image/png"),
        "external": {
            name: (summarise(part, prevalence), subgroups(part, smallest))
            for name, part in finding.evidence.external.items()
        },
        "plots": {name: data_url(png, "image/png") for name, png in plots.items()},
    }


def _worse_on_validation(summary: Summary, validation: Outcomes | None) -> dict[str, float]:
    """The rates that lie below the test split's whole interval, which may then be the easier set."""
    rates = {key: getattr(validation, key) for key in ("sensitivity", "specificity")} if validation else {}
    return {key: rate for key, rate in rates.items() if rate < (summary.by_patient[key].low or 0)}


def _pictures(finding: FindingContent) -> dict[str, list[dict[str, Any]]]:
    missed = finding.versus.worst_missed.to_dict("records") if finding.versus else []
    boxed = finding.localisation.examples.to_dict("records") if finding.localisation else []
    return {
        "missed": [case | {"views": [thumbnail(view, SHOWN_SIDE) for view in case["views"]]} for case in missed],
        "worst": [
            case | {"views": [thumbnail(view, SHOWN_SIDE) for view in case["views"]]}
            for case in finding.worst.to_dict("records")
        ],
        "boxed": [
            case | {"view": thumbnail(_marked(case), SHOWN_SIDE), "is_hit": is_hit(case["peak"], case["boxes"])}
            for case in boxed
        ],
    }


def _marked(case: dict[str, Any]) -> NDArray[np.uint8]:
    """The overlay with its boxes, a cross at the map's peak, and a ring at the finding's average position."""
    side, reach = 2 * SHOWN_SIDE, 12
    picture = Image.fromarray(case["view"]).resize((side, side), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(picture)
    for box in case["boxes"]:
        pen.rectangle([side * edge for edge in (box.left, box.top, box.right, box.bottom)], outline="#19e65a", width=4)
    if case["average_position"]:
        pen.circle([side * share for share in case["average_position"]], reach, outline="#22c8ff", width=5)
    if case["peak"]:
        across, down = (side * share for share in case["peak"])
        for colour, width in (("white", 9), ("black", 4)):
            pen.line([across - reach, down, across + reach, down], colour, width)
            pen.line([across, down - reach, across, down + reach], colour, width)
    return np.asarray(picture)
