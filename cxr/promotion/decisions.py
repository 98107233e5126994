"""Approving, rejecting and rolling back."""

from typing import Any

from cxr.errors import CxrError
from cxr.journal.withdrawals import require_none_withdrawn
from cxr.model.folder import read_spec
from cxr.promotion.cautions import misses_a_loosening, objections
from cxr.promotion.decision_log import Decision, DecisionLog, reconciled_log
from cxr.promotion.display import show_standing
from cxr.promotion.review_record import Review, ReviewInputs
from cxr.promotion.saved_reviews import reviews_of
from cxr.promotion.standing import ask_again
from cxr.services.dvc import pipeline
from cxr.services.mlflow.registry import Registry
from cxr.study import Study

AUTOMATIC = "cxr (promotion.approval: on-pass)"


def approve(study: Study, version: int, by: str, reason: str, override: bool = False, via: str = "") -> Decision:
    with Registry.of(study) as registry:
        log = reconciled_log(study, registry)
        if version == log.champion:
            raise CxrError(f"Version {version} is already the champion. See who approved it: cxr history")
        review = _standing_review(study, registry, log, version)
        verdict = review.judgement.verdict
        against = [f"The gate's verdict on version {version} is {verdict}."] * (verdict != "pass")
        against += objections(study, registry, log, version)
        if against and not override:
            raise CxrError(
                f"{' '.join(against)} Read more with `cxr review {version}`. "
                "To approve it anyway, and have that recorded, add --override."
            )
        return _promote(study, registry, log, review, by, reason, via)


def approve_if_due(study: Study, registry: Registry, log: DecisionLog, review: Review) -> Decision | None:
    """Never past a caution, nor a network that a person has turned down, whatever its threshold is now."""
    if (
        study.settings.promotion.approval == "on-pass"
        and review.judgement.verdict == "pass"
        and not review.cautions
        and review.basis.champion == log.champion
        and not log.last_on(review.version)
        and not objections(study, registry, log, review.version)
    ):
        return _promote(study, registry, log, review, AUTOMATIC, "It met every criterion of the gate.")
    return None


def reject(study: Study, version: int, by: str, reason: str, via: str = "") -> Decision:
    with Registry.of(study) as registry:
        log = reconciled_log(study, registry)
        registry.require(version)
        if version in log.champions:
            raise CxrError(
                f"Version {version} was approved, and is the champion or stands behind it. To undo that: cxr rollback"
            )
        reviews = reviews_of(study, version)
        fields = {"version": version, "champion": log.champion, **(_grounds(reviews[0]) if reviews else {})}
        return _record(study, registry, log, by, reason, via, action="reject", **fields)


def roll_back(study: Study, by: str, reason: str, leave_none: bool = False) -> Decision:
    with Registry.of(study) as registry:
        log = reconciled_log(study, registry)
        if log.champion is None:
            raise CxrError("There is no champion to roll back. See the decisions so far: cxr history")
        earlier = log.champions[-2] if len(log.champions) > 1 else None
        try:
            if earlier is None:
                raise CxrError(f"Version {log.champion} is the first champion, so there is none to go back to.")
            _require_whole(registry, earlier)
        except CxrError as obstacle:
            if not leave_none:
                raise CxrError(f"{obstacle}\nTo withdraw the champion and leave none, add --leave-none.") from obstacle
            earlier = None
        return _record(study, registry, log, by, reason, action="rollback", version=log.champion, champion=earlier)


def _standing_review(study: Study, registry: Registry, log: DecisionLog, version: int) -> Review:
    redo = f"cxr review {version}"
    registry.require(version)
    reviews = reviews_of(study, version)
    if not reviews:
        raise CxrError(f"Version {version} has not been reviewed. Review it: {redo}")
    if study.is_busy:
        raise CxrError("A cxr command is changing this study, which may outdate the review. Wait for it to end.")
    if {pipeline.DATA, "split"}.intersection(pipeline.changed(study)):
        raise CxrError(
            f"The data, its labels or its settings changed since version {version} was reviewed. "
            f"Redo the review: {redo}"
        )
    require_none_withdrawn(study)
    inputs = ReviewInputs.now(study, registry, log, version)
    changed = [name for name, value in inputs if getattr(reviews[0].basis, name) != value]
    if changed or misses_a_loosening(study, reviews[0]):
        what = " and ".join(changed) or "policy"
        raise CxrError(f"The {what} changed since version {version} was reviewed. Redo the review: {redo}")
    return reviews[0]


def _require_whole(registry: Registry, version: int) -> None:
    with registry.folder(version) as folder:
        read_spec(folder)


def _grounds(review: Review) -> dict[str, object]:
    return {
        "verdict": review.judgement.verdict,
        "cautions": review.cautions,
        "review": review.run_id,
        "evidence": review.basis.model_dump(),
    }


def _promote(
    study: Study, registry: Registry, log: DecisionLog, review: Review, by: str, reason: str, via: str = ""
) -> Decision:
    _require_whole(registry, review.version)
    objected = objections(study, registry, log, review.version)  # they may be newer than the review
    review = review.model_copy(update={"cautions": list(dict.fromkeys([*review.cautions, *objected]))})
    override = review.judgement.verdict != "pass" or bool(objected)
    fields = {"version": review.version, "champion": review.version, "override": override, **_grounds(review)}
    return _record(study, registry, log, by, reason, via, action="approve", **fields)


def _record(study: Study, registry: Registry, log: DecisionLog, *signature: str, **fields: Any) -> Decision:
    decision = log.append(*signature, **fields)
    reconciled_log(study, registry)
    show_standing(study, registry, log)
    ask_again(study)
    return decision
