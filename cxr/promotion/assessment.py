"""Putting a version through the gate, and gathering everything that its review page shows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.data.audit import Audit
from cxr.data.description import UNLABELLED
from cxr.data.identity import StudyKey
from cxr.data.manifest import read_manifest
from cxr.data.records import Records
from cxr.evaluation.gate import Pair, judge
from cxr.files import read_json, timestamp
from cxr.inference.gradcam import heat_map, overlay
from cxr.inference.model_folder import ModelSpec
from cxr.inference.predictor import Model
from cxr.integrations.registry import Registry
from cxr.promotion.cautions import about_labels, about_limits, about_patients, objections
from cxr.promotion.changes import differences
from cxr.promotion.evidence import Contest
from cxr.promotion.log import DecisionLog
from cxr.promotion.record import Basis, Review, limits, reviews_since
from cxr.promotion.relabelling import label_marks, were_judged, with_old_labels
from cxr.reports.review import Findings, Relabelling, Rivalry
from cxr.stages.inputs import images_in_use, set_digest
from cxr.stages.pixels import pixels_of
from cxr.study import Study


def assess(
    registry: Registry, log: DecisionLog, version: int, basis: Basis, review_key: str
) -> tuple[Review, Findings]:
    study, policy = registry.study, registry.study.settings.promotion
    key = StudyKey(study.key)
    approval = log.last_on(log.champion, "approve") if log.champion else None
    earlier = reviews_since(registry.runs, approval.review if approval else None)
    manifest = read_manifest(study.outputs / "manifest.csv")
    images, gone = with_old_labels(key, images_in_use(study), manifest, [review.test_labels for review in earlier])

    contest = Contest(registry, images, version, [] if version == log.champion else log.champions)
    held_out = contest.held_out
    in_use = held_out[held_out["split"] != "former"]
    evidence = contest.evidence(in_use)
    judgement = judge(evidence, policy)
    relabelling = _relabelling(study, contest, held_out, gone)
    spec = contest.models[version].model.spec
    origin: dict[str, Any] = registry.provenance(version) | {"limits": limits(study)}

    objected = objections(registry, log, version)
    review = Review(
        key=review_key,
        version=version,
        made=timestamp(),
        synthetic=spec.synthetic,
        basis=basis,
        judgement=judgement,
        verdict_under_old_labels=relabelling.verdict,
        limits=limits(study),
        cautions=[
            *about_limits(limits(study), earlier),
            *about_labels(relabelling),
            *about_patients(images),
            *objected,
        ],
        objections=objected,
        test_labels=label_marks(key, in_use),
    )
    findings = Findings(
        model_name=study.model_name,
        version=version,
        made=review.made,
        spec=spec,
        settings=study.settings,
        judgement=judgement,
        evidence=evidence,
        champion=log.champion,
        rivalry=_rivalry(registry, log, contest, evidence.champion, earlier, origin),
        relabelling=relabelling,
        cautions=review.cautions,
        trained_on=None if origin["data_version"] == basis.data else origin["images"],
        images=images[images["split"] != "former"],
        audit=Audit(**read_json(study.outputs / "audit.json")),
        leaderboard=origin["leaderboard"],
        looks=_looks(registry, in_use[in_use["split"] == "test"], basis.weights),
        hashes=_hashes(basis, spec, registry.commit(version)),
    )
    return review, findings


def _relabelling(study: Study, contest: Contest, held_out: pd.DataFrame, gone: int) -> Relabelling:
    """What the verdict would be under the labels of earlier reviews."""
    old_labels = held_out["old_label"].where(held_out["old_label"] != UNLABELLED, held_out["label"])
    altered = held_out[(held_out["split"] == "former") | (held_out["label"] != old_labels)]
    if altered.empty:
        return Relabelling(altered, gone, None)
    verdict = judge(contest.evidence(held_out.assign(label=old_labels)), study.settings.promotion).verdict
    corrections = Records.read(study.raw).current_labels.query("batch == ''")[["recorded", "by", "reason"]]
    corrections = corrections.rename(columns={"reason": "why"}).reindex(altered["path"]).fillna("")
    return Relabelling(altered.join(corrections.set_axis(altered.index)), gone, verdict)


def _rivalry(
    registry: Registry,
    log: DecisionLog,
    contest: Contest,
    pair: Pair | None,
    earlier: list[Review],
    origin: dict[str, Any],
) -> Rivalry | None:
    """`earlier` starts with the review that the champion was approved on. `origin` is the candidate's."""
    if pair is None or contest.champion not in contest.models:
        return None
    candidate, champion = (contest.models[version].model for version in (contest.candidate, contest.champion))
    approved = {decision.review for decision in log.decisions if decision.action == "approve"}
    promotions = [review.test_labels for review in earlier if review.run_id in approved]
    held_out = contest.held_out
    old_groups = held_out.loc[were_judged(StudyKey(registry.study.key), held_out, promotions), "group"]
    champion_origin = registry.provenance(contest.champion) | {"limits": earlier[0].limits}
    return Rivalry(
        version=contest.champion,
        spec=champion.spec,
        verdict=earlier[0].judgement.verdict,
        changes=differences(champion.spec, candidate.spec, champion_origin, origin),
        pair=pair,
        is_new=~pair.candidate["group"].isin(old_groups),
        missed=_missed(registry.study, pair, candidate, champion),
    )


def _hashes(basis: Basis, spec: ModelSpec, commit: str | None) -> dict[str, str]:
    return {
        "Data (DVC)": basis.data,
        "Labels": basis.labels,
        "Split": basis.split,
        "Weights, with calibration and threshold": basis.weights,
        "The weights file alone": spec.weights_sha256,
        "Policy": basis.policy,
        "The gate's code": basis.gate,
        "The version's git commit": commit or "none",
    }


def _missed(study: Study, pair: Pair, candidate: Model, champion: Model) -> pd.DataFrame:
    """The positive images that the champion caught and the candidate misses, with each model's Grad-CAM."""
    ours, theirs = pair.candidate, pair.reference
    missed = ours.assign(champion_probability=theirs["probability"], champion_refusal=theirs["refusal"])
    missed = missed[(ours["label"] == 1) & (ours["predicted"] == 0) & (theirs["predicted"] == 1)]

    def overlays(model: Model) -> list[NDArray[np.uint8]]:
        pixels, rows = pixels_of(study, missed, model.spec.preprocessing.reader)
        return [overlay(pixels[row], heat_map(model.network, pixels[row])) for row in rows]

    pixels, rows = pixels_of(study, missed)
    views = [list(view) for view in zip(pixels[rows], overlays(candidate), overlays(champion), strict=True)]
    return missed.assign(views=pd.Series(views, missed.index, object))


def _looks(registry: Registry, test: pd.DataFrame, model: str) -> tuple[int, int]:
    """How many models were scored on just this test set, and on it in any of its states."""
    scored = [run.data.tags for run in registry.runs.finished(kind="candidate")]
    this_set = set_digest(test)
    here = {tags["cxr.model"] for tags in scored if tags["cxr.test_set"] == this_set}
    return len(here | {model}), len({tags["cxr.model"] for tags in scored} | {model})
