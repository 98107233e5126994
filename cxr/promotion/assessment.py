"""Putting a version through the gate, and gathering everything that its review page shows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.records import Records
from cxr.files import timestamp
from cxr.gate.comparisons import Pair
from cxr.gate.verdict import judge
from cxr.labels.task import UNLABELLED
from cxr.model.folder import ModelSpec
from cxr.model.gradcam import overlay
from cxr.model.predictor import Model
from cxr.promotion.cautions import about_labels, about_limits, about_patients, objections
from cxr.promotion.decision_log import DecisionLog
from cxr.promotion.evidence import HeldOutScores
from cxr.promotion.loading import registered_model
from cxr.promotion.model_differences import differences
from cxr.promotion.relabelling import label_marks, were_judged, with_old_labels
from cxr.promotion.review_record import Review, ReviewInputs, candidate_tags, limits, reviews_since
from cxr.reports.review import ChampionComparison, Relabelling, ReviewContent
from cxr.services.mlflow.registry import Registry
from cxr.stages.inputs import images_in_use, pixels_of, set_digest
from cxr.study import Study, artifacts


def assess(
    study: Study, registry: Registry, log: DecisionLog, version: int, inputs: ReviewInputs, review_key: str
) -> tuple[Review, ReviewContent]:
    policy = study.settings.promotion
    key = StudyKey(study.key)
    approval = log.last_on(log.champion, "approve") if log.champion else None
    earlier = reviews_since(study, approval.review if approval else None)
    manifest = artifacts.MANIFEST.read(study)
    images, gone = with_old_labels(key, images_in_use(study), manifest, [review.test_labels for review in earlier])

    champions = [] if version == log.champion else log.champions
    compared = {version, *champions[:1], *champions[-1:]}.intersection(registry.versions())
    models = {number: registered_model(study, registry, number) for number in compared}
    scored = HeldOutScores(study, images, models, version, champions)
    held_out = scored.held_out
    in_use = held_out[held_out["split"] != "former"]
    by_finding = scored.evidence(in_use)
    judgement, (evidence,) = judge(by_finding, policy), by_finding.values()  # the page shows one
    relabelling = _relabelling(study, scored, held_out, gone)
    spec = scored.models[version].model.spec
    origin: dict[str, Any] = registry.provenance(version) | {"limits": limits(study)}

    objected = objections(study, registry, log, version)
    cautions = about_limits(limits(study), earlier) + about_labels(relabelling) + about_patients(images)
    review = Review(
        key=review_key,
        version=version,
        made=timestamp(),
        synthetic=spec.synthetic,
        basis=inputs,
        judgement=judgement,
        verdict_under_old_labels=relabelling.verdict,
        limits=limits(study),
        cautions=cautions + objected,
        objections=objected,
        test_labels=label_marks(key, in_use),
    )
    content = ReviewContent(
        model_name=study.model_name,
        version=version,
        made=review.made,
        spec=spec,
        settings=study.settings,
        judgement=judgement,
        evidence=evidence,
        champion=log.champion,
        versus=_champion_comparison(study, registry, log, scored, evidence.champion, earlier, origin),
        relabelling=relabelling,
        cautions=review.cautions,
        trained_on=None if origin["data_version"] == inputs.data else origin["images"],
        images=images[images["split"] != "former"],
        audit=artifacts.AUDIT.read(study),
        leaderboard=origin["leaderboard"],
        looks=_looks(study, in_use[in_use["split"] == "test"], inputs.weights),
        hashes=_hashes(inputs, spec, registry.commit(version)),
    )
    return review, content


def _relabelling(study: Study, scored: HeldOutScores, held_out: pd.DataFrame, gone: int) -> Relabelling:
    """What the verdict would be under the labels of earlier reviews."""
    old_labels = held_out["old_label"].where(held_out["old_label"] != UNLABELLED, held_out["label"])
    altered = held_out[(held_out["split"] == "former") | (held_out["label"] != old_labels)]
    if altered.empty:
        return Relabelling(altered, gone, None)
    verdict = judge(scored.evidence(held_out.assign(label=old_labels)), study.settings.promotion).verdict
    corrections = Records.read(study.raw).current_labels.query("batch == ''")[["recorded", "by", "reason"]]
    corrections = corrections.rename(columns={"reason": "why"}).reindex(altered["path"]).fillna("")
    return Relabelling(altered.join(corrections.set_axis(altered.index)), gone, verdict)


def _champion_comparison(
    study: Study,
    registry: Registry,
    log: DecisionLog,
    scored: HeldOutScores,
    pair: Pair | None,
    earlier: list[Review],
    origin: dict[str, Any],
) -> ChampionComparison | None:
    """`earlier` starts with the review that the champion was approved on. `origin` is the candidate's."""
    if pair is None or scored.champion not in scored.models:
        return None
    candidate, champion = (scored.models[version].model for version in (scored.candidate, scored.champion))
    approved = {decision.review for decision in log.decisions if decision.action == "approve"}
    promotions = [review.test_labels for review in earlier if review.run_id in approved]
    held_out = scored.held_out
    old_groups = held_out.loc[were_judged(StudyKey(study.key), held_out, promotions), "group"]
    champion_origin = registry.provenance(scored.champion) | {"limits": earlier[0].limits}
    return ChampionComparison(
        version=scored.champion,
        spec=champion.spec,
        verdict=earlier[0].judgement.verdict,
        changes=differences(champion.spec, candidate.spec, champion_origin, origin),
        pair=pair,
        is_new=~pair.candidate["group"].isin(old_groups),
        missed=_missed(study, pair, candidate, champion),
    )


def _hashes(inputs: ReviewInputs, spec: ModelSpec, commit: str | None) -> dict[str, str]:
    return {
        "Data (DVC)": inputs.data,
        "Labels": inputs.labels,
        "Split": inputs.split,
        "Weights, with calibration and threshold": inputs.weights,
        "The weights file alone": spec.weights_sha256,
        "Policy": inputs.policy,
        "The gate's version": inputs.gate,
        "The version's git commit": commit or "none",
    }


def _missed(study: Study, pair: Pair, candidate: Model, champion: Model) -> pd.DataFrame:
    """The positive images that the champion caught and the candidate misses, with each model's Grad-CAM."""
    ours, theirs = pair.candidate, pair.reference
    missed = ours.assign(champion_probability=theirs["probability"], champion_refusal=theirs["refusal"])
    missed = missed[(ours["label"] == 1) & (ours["predicted"] == 0) & (theirs["predicted"] == 1)]

    def overlays(model: Model) -> list[NDArray[np.uint8]]:
        pixels, rows = pixels_of(study, missed, model.spec.preprocessing.reader)
        return [overlay(pixels[row], model, pixels[row]) for row in rows]

    pixels, rows = pixels_of(study, missed)
    views = [list(view) for view in zip(pixels[rows], overlays(candidate), overlays(champion), strict=True)]
    return missed.assign(views=pd.Series(views, missed.index, object))


def _looks(study: Study, test: pd.DataFrame, model: str) -> tuple[int, int]:
    """How many models were scored on just this test set, and on it in any of its states."""
    scored = candidate_tags(study)
    this_set = set_digest(test)
    here = {tags["cxr.model"] for tags in scored if tags["cxr.test_set"] == this_set}
    return len(here | {model}), len({tags["cxr.model"] for tags in scored} | {model})
