"""A review's Grad-CAM maps: against the readers' boxes, and on the cases that the candidate gets wrong."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from cxr.evaluation.cases import Cases
from cxr.evaluation.localisation import average_positions, hit_rates, peak_of
from cxr.evaluation.operating_point import OperatingPoint
from cxr.gate.comparisons import Pair
from cxr.labels.boxes import boxes_of
from cxr.labels.finding_rules import Finding
from cxr.model.overlays import overlay
from cxr.model.predictor import BATCH, Model
from cxr.process.memo import memoised
from cxr.promotion.evidence import Scored
from cxr.reports.review_content import Localisation
from cxr.stages.inputs import pixels_of
from cxr.stages.score_cache import cache_of
from cxr.study import Study

EXAMPLES = 6
KEPT_SIDE = 56


def localisation(
    study: Study, candidate: Scored, finding: Finding, boxed: pd.DataFrame, test: pd.DataFrame
) -> Localisation | None:
    """Of every boxed positive image in `test`, whether or not the model calls it positive."""
    boxed = boxes_of(boxed, finding)
    if (cases := boxed[boxed.index.isin(test.index)].sort_values(["picture", "path"])).empty:
        return None
    peaks, views = [], list[NDArray[np.uint8]]()
    for pixels, heat in _maps(study, candidate.model, candidate.points[finding], cases):
        peaks.append(peak_of(heat))
        views += [overlay(pixels, heat)] if len(views) < EXAMPLES else []
    points = {"peak": peaks, "average_position": average_positions(boxed, cases["group"])}
    cases = cases.assign(**{name: pd.Series(own, cases.index, object) for name, own in points.items()})
    examples = cases[: len(views)]
    return Localisation(hit_rates(cases), examples.assign(view=pd.Series(views, examples.index, object)))


def newly_missed(pair: Pair) -> pd.DataFrame:
    """The positive images that the champion caught and the candidate misses, the lowest score first."""
    ours, theirs = pair.candidate, pair.reference
    missed = ours.assign(champion_probability=theirs["probability"])
    missed = missed[(ours["label"] == 1) & ~Cases.of(ours).correct & Cases.of(theirs).correct]
    return missed.sort_values("probability", kind="stable")


def worst_cases(test: pd.DataFrame, each: int) -> pd.DataFrame:
    """Of `each` ill and as many healthy patients: those with no right call first, and then by their worst score."""
    cases = test.assign(is_right=Cases.of(test).correct, ease=test["score"].where(test["label"] == 1, -test["score"]))
    cases["any_right"] = cases.groupby(["label", "group"])["is_right"].transform("any")
    cases = cases.sort_values(["label", "any_right", "is_right", "ease", "path"], ascending=[False, *[True] * 4])
    return cases.drop_duplicates(["label", "group"]).groupby("label").head(each)


def with_views(study: Study, cases: pd.DataFrame, finding: Finding, *models: Scored) -> pd.DataFrame:
    """Adds each image plain, and with each model's map."""
    pixels, rows = pixels_of(study, cases)
    overlays = (
        list(map(overlay, pixels[rows], _kept_maps(study, by.model, by.points[finding], cases))) for by in models
    )
    views = [list(view) for view in zip(pixels[rows], *overlays, strict=True)]
    return cases.assign(views=pd.Series(views, cases.index, object))


def _kept_maps(study: Study, model: Model, point: OperatingPoint, cases: pd.DataFrame) -> NDArray[np.float32]:
    """Small, and kept, so that a review at another threshold needs no torch."""

    def compute(new: NDArray[np.intp]) -> list[NDArray[np.float16]]:
        maps = [
            Image.fromarray(heat).resize((KEPT_SIDE,) * 2) for _, heat in _maps(study, model, point, cases.iloc[new])
        ]
        return [np.array(maps, np.float16).reshape(-1, KEPT_SIDE, KEPT_SIDE)]

    (maps,) = memoised(cache_of(study, model, "maps"), list(cases["sha256"] + f" {point.output}"), compute)
    return maps.astype(np.float32)


def _maps(
    study: Study, model: Model, point: OperatingPoint, cases: pd.DataFrame
) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.float32]]]:
    pixels, rows = pixels_of(study, cases, model.spec.preprocessing)
    for start in range(0, len(rows), BATCH):
        batch = pixels[rows[start : start + BATCH]]
        yield from zip(batch, model.explanations(batch, [point])[:, 0], strict=True)
