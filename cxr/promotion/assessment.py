"""Putting a version through the gate, and gathering everything that its review page shows."""

from operator import itemgetter
from typing import Any

import pandas as pd

from cxr.cohort.fingerprints import LabelMarks, StudyKey
from cxr.cohort.manifest import RADIOGRAPHS
from cxr.cohort.records import Records
from cxr.evaluation.subgroups import subgroups
from cxr.evaluation.threshold import how_set
from cxr.files import timestamp
from cxr.gate.findings import Evidence
from cxr.gate.verdict import judge
from cxr.journal.looks import look_at, record_labels, record_look, recorded_labels
from cxr.labels.boxes import with_boxes
from cxr.labels.finding_rules import Finding, positive_name
from cxr.labels.task import Task, cases_of
from cxr.model.folder import SPEC, ModelSpec, model_digest
from cxr.model.predictor import Model
from cxr.promotion import cautions
from cxr.promotion.decision_log import DecisionLog
from cxr.promotion.evidence import HeldOutScores
from cxr.promotion.explanations import localisation, newly_missed, with_views, worst_cases
from cxr.promotion.loading import registered_model
from cxr.promotion.looks import use_of_test
from cxr.promotion.model_differences import differences, not_permitted
from cxr.promotion.other_scorers import named_calls
from cxr.promotion.relabelling import count_gone, under_old_labels, were_judged, with_old_labels
from cxr.promotion.review_record import Review, ReviewInputs, limits
from cxr.promotion.saved_reviews import reviews_since
from cxr.reports.advice import findings_left_out
from cxr.reports.review_content import Champion, ChampionComparison, FindingContent, Relabelling, ReviewContent
from cxr.scorers.outside import Calls
from cxr.scorers.side_by_side import Beside, beside
from cxr.services.dvc.files import locked_files
from cxr.services.mlflow.registry import Registry
from cxr.settings import FindingSettings
from cxr.stages.inputs import images_in_use
from cxr.stages.seen_patients import gaps_in_the_check
from cxr.study import Study, artifacts

MOST_MISSED = 200  # that are pictured, for all findings together
IMAGES_WORTH_A_GPU = 5000
WORST_SHOWN = 3  # of each class


def assess(
    study: Study, registry: Registry, log: DecisionLog, version: int, inputs: ReviewInputs, review_key: str
) -> tuple[Review, ReviewContent]:
    policy, key, task = study.settings.promotion, StudyKey(study.key), Task(study.settings.task)
    approval = log.last_on(log.champion, "approve") if log.champion else None
    reviews, manifest = reviews_since(study, None), artifacts.MANIFEST.read(study)
    earlier = reviews[next((at for at, past in enumerate(reviews) if approval and past.run_id == approval.review), 0) :]
    scorings = [*recorded_labels(study), *((past.made, _named_labels(registry, past)) for past in reviews)]
    scorings.sort(key=itemgetter(0))
    marks = [own for _, own in scorings]
    images = with_old_labels(key, task, images_in_use(study), manifest, marks)
    # What had gone before the champion's review was that board's to weigh.
    weighed = _gone_before(scorings, earlier[0]) if approval else []
    gone, newly_gone = (count_gone(key, task, images, marks, known) for known in ([], weighed))

    champions = [] if version == log.champion else log.champions
    # This process would keep the GPU from a later training, and most scores are in the cache.
    device = study.settings.train.device if (images["split"] == "test").sum() > IMAGES_WORTH_A_GPU else "cpu"
    models = _models(study, registry, version, champions, device)
    scored, spec = HeldOutScores(study, images, models, version, champions), models[version].spec
    in_use = scored.held_out[scored.held_out["split"] != "former"]
    look = look_at(in_use, spec, inputs.weights)
    record_labels(study, in_use)
    if version != log.champion:  # which cannot be promoted again
        record_look(study, look)
    use = use_of_test(study, log, look)

    relabelling = _relabelling(study, scored, use.look, gone, newly_gone)
    evidence = scored.evidence(in_use)
    judgement = judge(evidence, policy, use.look, relabelling.judgement)
    origin: dict[str, Any] = registry.provenance(version) | {"limits": limits(study)}
    versus, champion_origin = None, {}
    if scored.champion in scored.models:
        champion = scored.models[scored.champion].model.spec
        champion_origin = registry.provenance(scored.champion) | {"limits": earlier[0].limits}
        changes = differences(champion, spec, champion_origin, origin)
        versus = Champion(scored.champion, champion, earlier[0].judgement.verdict, changes)
    approved = {decision.review for decision in log.decisions if decision.action == "approve"}
    promotions = [review.test_labels for review in earlier if review.run_id in approved]
    old_groups = set(scored.held_out.loc[were_judged(key, scored.held_out, promotions), "group"])

    others, unusable = named_calls(study, images)
    boxed, unfit_boxes = with_boxes(images[images["split"] != "former"])
    findings = {
        finding.name: FindingContent(
            point=point,
            threshold_was=how_set(origin["settings"], point.finding),
            evidence=own,
            subgroups=subgroups(own.test, policy.subgroup_min_patients),
            versus=_comparison(study, scored, finding, own, champion_origin, old_groups),
            localisation=localisation(study, scored.models[version], finding, boxed, own.test),
            worst=with_views(
                study, worst_cases(own.test, 1 if task.has_several else WORST_SHOWN), finding, scored.models[version]
            ),
            validation=_validation(study, inputs.weights, images, finding, point.finding),
            others=_beside(study, finding, own, others.get(finding.name, {})),
        )
        for finding, point in scored.models[version].points.items()
        if isinstance(own := evidence[finding.name], Evidence)
    }

    objected = cautions.objections(study, registry, log, version)
    left_out = findings_left_out(manifest[manifest["status"].isin(RADIOGRAPHS)], task)
    unchecked = gaps_in_the_check(study, [ancestor for model in models.values() for ancestor in model.spec.ancestors])
    to_weigh = [
        *unchecked.values(),
        *cautions.about_pretraining(spec.architecture),
        *cautions.about_limits(limits(study), earlier),
        *cautions.about_gating(judgement, earlier),
        *cautions.about_unjudged(judgement),
        *cautions.about_subgroups(study.settings.data.subgroups, earlier),
        *cautions.about_labels(relabelling),
        *cautions.about_patients(images),
        *cautions.about_scanners(study, spec, images),
        *cautions.about_threshold(use),
        *cautions.about_changes(not_permitted(versus.changes, policy.permitted_changes) if versus else []),
        *cautions.about_shortfalls(judgement, {name: own.subgroups for name, own in findings.items()}, policy),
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
        hit_rates={name: own.localisation.rates for name, own in findings.items() if own.localisation},
        test_labels=key.label_marks(in_use, task),
    )
    content = ReviewContent(
        model_name=study.model_name,
        version=version,
        made=review.made,
        spec=spec,
        settings=study.settings,
        judgement=judgement,
        findings=findings,
        champion=log.champion,
        versus=versus,
        relabelling=relabelling,
        cautions=review.cautions,
        is_objected_to=bool(objected),
        trained_on=None if origin["data_version"] == inputs.data else origin["images"],
        images=images[images["split"] != "former"],
        unchecked_ancestors=set(unchecked),
        unfit_boxes=unfit_boxes,
        unusable_scorers=unusable,
        audit=artifacts.AUDIT.read(study),
        leaderboard=origin["leaderboard"],
        looks_in_all=use.in_all,
        hashes=_hashes(inputs, spec, registry.commit(version)),
    )
    return review, content


def _models(
    study: Study, registry: Registry, version: int, champions: list[int], device: str | None
) -> dict[int, Model]:
    """The candidate, the champion, and each finding's anchor, which is the first champion to have reported it."""
    task, known = Task(study.settings.task), registry.versions()
    models = {
        number: registered_model(study, number, device) for number in {version, *champions[-1:]} if number in known
    }

    def findings_of(model: Model) -> set[Finding]:
        return set(task.matching(model.spec.finding_names))

    unanchored = set.intersection(*map(findings_of, models.values()))
    for number in champions[:-1]:
        if (unanchored or number == champions[0]) and number in known:
            model = models.get(number) or registered_model(study, number, device)
            if unanchored & findings_of(model) or number == champions[0]:
                models[number], unanchored = model, unanchored - findings_of(model)
    return models


def _named_labels(registry: Registry, review: Review) -> LabelMarks:
    """A review of format 1 does not name its one finding, but the settings of its version do."""
    if "" not in review.test_labels or review.version not in registry.versions():
        return review.test_labels
    positive = registry.provenance(review.version)["settings"]["task.positive"]
    return {positive_name(FindingSettings(positive=positive)): review.test_labels[""]}


def _gone_before(scorings: list[tuple[str, LabelMarks]], review: Review) -> list[LabelMarks]:
    present = {mark for marks in review.test_labels.values() for mark in marks}
    before = (marks for when, marks in scorings if when < review.made)
    return [{name: list(set(own) - present) for name, own in marks.items()} for marks in before]


def _relabelling(study: Study, scored: HeldOutScores, look: int, gone: int, newly_gone: int) -> Relabelling:
    """What the verdict would be under the labels that were first scored."""
    restored, altered = under_old_labels(scored.held_out, scored.task)
    if altered.empty:
        return Relabelling(altered, gone, newly_gone, None)
    judgement = judge(scored.evidence(restored), study.settings.promotion, look)
    corrections = Records.read(study.raw).current_labels.query("batch == ''")[["recorded", "by", "reason"]]
    corrections = corrections.rename(columns={"reason": "why"}).reindex(altered["path"]).fillna("")
    return Relabelling(altered.join(corrections.set_axis(altered.index)), gone, newly_gone, judgement)


def _comparison(
    study: Study,
    scored: HeldOutScores,
    finding: Finding,
    evidence: Evidence,
    champion_origin: dict[str, Any],
    old_groups: set[str],
) -> ChampionComparison | None:
    """`old_groups` are the patients that an earlier promotion was judged on."""
    if (pair := evidence.champion) is None or scored.champion not in scored.models:
        return None
    candidate, champion = (scored.models[version] for version in (scored.candidate, scored.champion))
    missed = newly_missed(pair)
    return ChampionComparison(
        point=champion.points[finding],
        threshold_was=how_set(champion_origin["settings"], champion.points[finding].finding),
        pair=pair,
        is_new=~pair.candidate["group"].isin(old_groups),
        missed=len(missed),
        worst_missed=with_views(study, missed[: MOST_MISSED // len(candidate.points)], finding, candidate, champion),
    )


def _validation(study: Study, digest: str, images: pd.DataFrame, finding: Finding, name: str) -> pd.DataFrame | None:
    model = artifacts.MODEL.at(study)
    if not (artifacts.PREDICTIONS.at(study).is_file() and (model / SPEC).is_file() and model_digest(model) == digest):
        return None
    if locked_files(study, "evaluate", "deps").get(artifacts.MODEL.path) != locked_files(
        study, "calibrate", "outs"
    ).get(artifacts.MODEL.path):
        return None
    scores = artifacts.PREDICTIONS.read(study).query("split == 'val'")
    scores = scores[scores["finding"] == name] if "finding" in scores else scores
    scores = scores.assign(refusal=scores["status"].replace("ok", ""))[["path", "probability", "refusal"]]
    return cases_of(images[images["split"].isin(["train", "val"])], finding).merge(scores, on="path")


def _beside(study: Study, finding: Finding, evidence: Evidence, others: dict[str, Calls]) -> list[Beside]:
    """The candidate, and then each of the named scorers."""
    candidate, prevalence = (
        Calls("model", evidence.test, None, ""),
        study.settings.evaluation.prevalence_of(finding.name),
    )
    scorers = {"the candidate": candidate, **others} if others else {}
    return [beside(name, calls, candidate, prevalence) for name, calls in scorers.items()]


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
