"""Putting a version through the gate, and gathering everything that its review page shows."""

from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.records import Records
from cxr.evaluation.cases import Cases
from cxr.evaluation.subgroups import subgroups
from cxr.evaluation.threshold import how_set
from cxr.files import timestamp
from cxr.gate.comparisons import Pair
from cxr.gate.verdict import judge
from cxr.journal.looks import look_at, record_labels, record_look, recorded_labels
from cxr.labels.task import UNLABELLED, Task
from cxr.model.folder import ModelSpec
from cxr.model.gradcam import overlay
from cxr.model.predictor import Model
from cxr.promotion import cautions
from cxr.promotion.decision_log import DecisionLog
from cxr.promotion.evidence import HeldOutScores
from cxr.promotion.loading import registered_model
from cxr.promotion.looks import use_of_test
from cxr.promotion.model_differences import differences, not_permitted
from cxr.promotion.relabelling import were_judged, with_old_labels
from cxr.promotion.review_record import Review, ReviewInputs, limits, reviews_since
from cxr.reports.advice import findings_left_out
from cxr.reports.review import ChampionComparison, Relabelling, ReviewContent
from cxr.services.mlflow.registry import Registry
from cxr.stages.inputs import images_in_use, pixels_of
from cxr.study import Study, artifacts


def assess(
    study: Study, registry: Registry, log: DecisionLog, version: int, inputs: ReviewInputs, review_key: str
) -> tuple[Review, ReviewContent]:
    policy, key = study.settings.promotion, StudyKey(study.key)
    approval = log.last_on(log.champion, "approve") if log.champion else None
    reviews, manifest = reviews_since(study, None), artifacts.MANIFEST.read(study)
    earlier = reviews[next((at for at, past in enumerate(reviews) if approval and past.run_id == approval.review), 0) :]
    scorings = sorted(
        [*recorded_labels(study), *((past.made, past.test_labels) for past in reviews)], key=itemgetter(0)
    )
    images, gone = with_old_labels(key, images_in_use(study), manifest, [marks for _, marks in scorings])
    # What had gone before the champion's review was that board's to weigh.
    newly_gone = gone - _marks_before(scorings, earlier[0]) if approval else gone

    champions = [] if version == log.champion else log.champions
    compared = {version, *champions[:1], *champions[-1:]}.intersection(registry.versions())
    models = {number: registered_model(study, registry, number) for number in compared}
    scored, spec = HeldOutScores(study, images, models, version, champions), models[version].spec
    in_use = scored.held_out[scored.held_out["split"] != "former"]
    look = look_at(in_use, spec, inputs.weights)
    record_labels(study, in_use)
    if version != log.champion:  # which cannot be promoted again
        record_look(study, look)
    use = use_of_test(study, log, look)

    relabelling = _relabelling(study, scored, use.look, len(gone), len(newly_gone))
    by_finding = scored.evidence(in_use)
    judgement = judge(by_finding, policy, use.look, relabelling.judgement)
    (evidence,) = by_finding.values()  # the page shows one
    groups = subgroups(evidence.test, policy.subgroup_min_patients)
    origin: dict[str, Any] = registry.provenance(version) | {"limits": limits(study)}
    versus = _champion_comparison(study, registry, log, scored, evidence.champion, earlier, origin)

    objected = cautions.objections(study, registry, log, version)
    left_out = findings_left_out(manifest.query("status == 'no class'"), Task(study.settings.task))
    to_weigh = [
        *cautions.about_limits(limits(study), earlier),
        *cautions.about_subgroups(study.settings.data.subgroups, earlier),
        *cautions.about_labels(relabelling),
        *cautions.about_patients(images),
        *cautions.about_threshold(use),
        *cautions.about_changes(not_permitted(versus.changes, policy.permitted_changes) if versus else []),
        *cautions.about_shortfalls(judgement, groups, policy),
        *filter(None, [left_out]),
    ]
    review = Review(
        key=review_key,
        version=version,
        made=timestamp(),
        synthetic=spec.synthetic,
        basis=inputs,
        judgement=judgement,
        verdict_under_old_labels=relabelling.judgement.verdict if relabelling.judgement else None,
        limits=limits(study),
        own_subgroups=study.settings.data.subgroups,
        cautions=to_weigh + objected,
        objections=objected,
        test_labels=key.label_marks(in_use),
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
        subgroups=groups,
        threshold_was=how_set(origin["settings"]),
        versus=versus,
        relabelling=relabelling,
        cautions=review.cautions,
        trained_on=None if origin["data_version"] == inputs.data else origin["images"],
        images=images[images["split"] != "former"],
        audit=artifacts.AUDIT.read(study),
        leaderboard=origin["leaderboard"],
        looks_in_all=use.in_all,
        hashes=_hashes(inputs, spec, registry.commit(version)),
    )
    return review, content


def _marks_before(scorings: list[tuple[str, list[str]]], review: Review) -> set[str]:
    return {mark for when, marks in scorings if when < review.made for mark in marks} - set(review.test_labels)


def _relabelling(study: Study, scored: HeldOutScores, look: int, gone: int, newly_gone: int) -> Relabelling:
    """What the verdict would be under the labels that were first scored."""
    held_out = scored.held_out
    old_labels = held_out["old_label"].where(held_out["old_label"] != UNLABELLED, held_out["label"])
    altered = held_out[(held_out["split"] == "former") | (held_out["label"] != old_labels)]
    if altered.empty:
        return Relabelling(altered, gone, newly_gone, None)
    judgement = judge(scored.evidence(held_out.assign(label=old_labels)), study.settings.promotion, look)
    corrections = Records.read(study.raw).current_labels.query("batch == ''")[["recorded", "by", "reason"]]
    corrections = corrections.rename(columns={"reason": "why"}).reindex(altered["path"]).fillna("")
    return Relabelling(altered.join(corrections.set_axis(altered.index)), gone, newly_gone, judgement)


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
        threshold_was=how_set(champion_origin["settings"]),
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
    missed = ours.assign(champion_probability=theirs["probability"])
    missed = missed[(ours["label"] == 1) & ~Cases.of(ours).correct & Cases.of(theirs).correct]

    def overlays(model: Model) -> list[NDArray[np.uint8]]:
        pixels, rows = pixels_of(study, missed, model.spec.preprocessing.reader)
        return [overlay(pixels[row], model, pixels[row]) for row in rows]

    pixels, rows = pixels_of(study, missed)
    views = [list(view) for view in zip(pixels[rows], overlays(candidate), overlays(champion), strict=True)]
    return missed.assign(views=pd.Series(views, missed.index, object))
