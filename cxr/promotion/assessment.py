"""Putting a version through the gate, and gathering everything that its review page shows."""

import pandas as pd

from cxr.data.audit import Audit
from cxr.data.identity import StudyKey
from cxr.data.manifest import UNLABELLED, read_manifest
from cxr.evaluation.gate import judge
from cxr.files import read_json, timestamp, value_digest
from cxr.integrations.registry import Registry
from cxr.promotion.changes import differences
from cxr.promotion.evidence import Contest
from cxr.promotion.log import DecisionLog
from cxr.promotion.record import Basis, Review, load_review
from cxr.promotion.relabelling import label_marks, with_old_labels
from cxr.reports.review import Findings, Relabelling, Rivalry
from cxr.stages.inputs import images_in_use, pixels_of


def assess(
    registry: Registry, log: DecisionLog, version: int, basis: Basis, review_key: str
) -> tuple[Review, Findings]:
    study, policy = registry.study, registry.study.settings.promotion
    key = StudyKey(study.key)
    registry.require_key(key.id)
    approval = log.last_on(log.champion, "approve") if log.champion else None
    old_marks = load_review(registry.runs, approval.review).test_labels if approval and approval.review else []
    images, gone = with_old_labels(key, images_in_use(study), read_manifest(study.outputs / "manifest.csv"), old_marks)

    contest = Contest(registry, images, version, log.champions)
    test, external = images[images["split"] == "test"], images[images["split"].str.startswith("external.")]
    evidence = contest.evidence(test, external)
    judgement = judge(evidence, policy)
    spec, origin = contest.models[version].spec, registry.provenance(version)

    rivalry = None
    if contest.champion and evidence.champion:
        then = images[images["split"].isin(["test", "former"])]
        was_tested = then["old_label"] != UNLABELLED
        altered = then[was_tested & ((then["split"] == "former") | (then["label"] != then["old_label"]))]
        restored = then.assign(label=then["old_label"].where(was_tested, then["label"]))
        old_verdict = judge(contest.evidence(restored, external), policy).verdict if len(altered) else None
        ours, theirs = evidence.champion.candidate, evidence.champion.reference
        missed = ours[(ours["label"] == 1) & (ours["predicted"] == 0) & (theirs["predicted"] == 1)]
        pixels, rows = pixels_of(study, missed)
        champion = contest.models[contest.champion].spec
        rivalry = Rivalry(
            version=contest.champion,
            spec=champion,
            changes=differences(champion, spec, registry.provenance(contest.champion), origin),
            pair=evidence.champion,
            is_new=~ours["group"].isin(then.loc[was_tested, "group"]),
            missed=missed.assign(champion_probability=theirs["probability"], pixels=[pixels[row] for row in rows]),
            relabelling=Relabelling(altered, gone, old_verdict),
        )

    review = Review(
        key=review_key,
        version=version,
        made=timestamp(),
        synthetic=spec.synthetic,
        basis=basis,
        judgement=judgement,
        verdict_under_old_labels=rivalry.relabelling.verdict if rivalry else None,
        test_labels=label_marks(key, test),
    )
    findings = Findings(
        model_name=study.model_name,
        version=version,
        made=review.made,
        spec=spec,
        settings=study.settings,
        judgement=judgement,
        evidence=evidence,
        rivalry=rivalry,
        images=images[images["split"] != "former"],
        audit=Audit(**read_json(study.outputs / "audit.json")),
        leaderboard=origin["leaderboard"],
        looks=_looks(registry, test, basis.weights),
        hashes={
            "Data (DVC)": basis.data,
            "Labels": basis.labels,
            "Split": basis.split,
            "Weights": spec.weights_sha256,
            "Model folder": basis.weights,
            "Policy": basis.policy,
        },
    )
    return review, findings


def _looks(registry: Registry, test: pd.DataFrame, model: str) -> tuple[int, int]:
    """How many models were scored on just this test set, and on it in any of its states."""
    scored = [run.data.tags for run in registry.runs.finished(kind="candidate")]
    this_set = value_digest(sorted(test["sha256"]))[:12]
    here = {tags["cxr.model"] for tags in scored if tags["cxr.test_set"] == this_set}
    return len(here | {model}), len({tags["cxr.model"] for tags in scored} | {model})
