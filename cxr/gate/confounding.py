"""Whether the skill is about the disease. Only patients of the same site, scanner and view are compared."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cxr.evaluation.auc import auc_of_few
from cxr.evaluation.cases import Cases, Codes, Floats, acquisitions, count_patients
from cxr.gate.criteria import Criterion, Question, counted, obstacle
from cxr.gate.differences import auc_difference
from cxr.settings import PromotionSettings

NO_PAIRS = (
    "No site, scanner and view has both positive and negative patients, so disease and source are one thing here."
)


def within_acquisition(frame: pd.DataFrame, images: Cases, policy: PromotionSettings, look: int) -> Criterion:
    # The area under two straight lines through the floors: the least that a model which meets them can have.
    limit = round((policy.min_sensitivity + policy.min_specificity) / 2, 9)
    title = "Does it tell positive from negative within one site, scanner and view?"
    rule = f"The lower bound of that AUC must be above {limit:g}, which is the least that the two floors imply."
    question, strata = Question("auc_within_site", title, rule, limit, look), acquisitions(frame)
    if len(images) and not strata.any():
        only_one = "The test images name only one site, scanner and view, or none."
        return question.unanswered(only_one).model_copy(update={"required": False})
    alike = _within(images, strata)
    if reason := obstacle(images.by_patient()) or (None if len(alike) else NO_PAIRS):
        return question.unanswered(reason)
    note = (
        f"{count_patients(alike.patient):,} of {counted(count_patients(images.patient), 'patient')} have such a match."
    )
    return question.answer(auc_of_few(alike).estimate, images, note)


def against_shortcuts(frame: pd.DataFrame, images: Cases, probes: dict[str, Floats] | None, look: int) -> Criterion:
    """Every probe must be beaten, and the row shows the one that does most to prevent that."""
    title = "Does it do better than shortcuts that ignore the disease?"
    rule = "Within one site, scanner and view, the lower bound must put its AUC above every shortcut probe's."
    question, strata = Question("beats_shortcuts", title, rule, 0.0, look), acquisitions(frame)
    if probes is None:
        return question.unanswered("This needs pictures, and graded scores.").model_copy(update={"required": False})
    if reason := obstacle(images.by_patient()) or (None if probes else "No shortcut probe was scored."):
        return question.unanswered(reason)
    if not len(alike := _within(images, strata)):
        return question.unanswered(NO_PAIRS)

    def against(name: str) -> Criterion:
        scores = np.asarray(probes[name], dtype=np.float64)
        if scores.shape != images.score.shape:
            raise ValueError(f"probe {name!r} has {scores.shape} scores for {len(images)} test images")
        if not np.isfinite(scores).all():
            return question.unanswered(f"The probe '{name}' gave no valid score for some test images.")
        difference = auc_difference(alike, _within(replace(images, score=scores), strata).score)
        note = f"AUC {difference.candidate:.3f} against " + (
            f"{difference.reference:.3f} for '{name}', the hardest to beat of {counted(len(probes), 'probe')}."
            if np.ptp(scores)
            else "guessing, which is 0.5. No probe was harder to beat than that."
        )
        return question.answer(difference.estimate, images, note)

    def gravity(row: Criterion) -> tuple[int, float, float]:
        unsettled = (row.more_patients or np.inf) if row.verdict == "inconclusive" else 0
        return ("pass", "inconclusive", "fail").index(row.verdict), unsettled, -(row.estimate.value or 0)

    return max(map(against, probes), key=gravity)


def _within(images: Cases, strata: Codes) -> Cases:
    return replace(images, stratum=strata).by_patient().within_strata()
