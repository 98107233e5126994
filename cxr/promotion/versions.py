"""Every version of a study's model, with its data, figures, verdict and decision."""

from statistics import fmean

from cxr.evaluation.intervals import Estimate
from cxr.gate.verdict import Judgement
from cxr.promotion.decision_log import DecisionLog, reconciled_log
from cxr.promotion.saved_reviews import reviews_of
from cxr.reports.versions import FIGURES, VersionRow
from cxr.services.mlflow.location import has_store
from cxr.services.mlflow.registry import Registry
from cxr.study import Study


def version_rows(study: Study) -> list[VersionRow]:
    """Oldest first. The figures are those of the review that was decided on, or else of the last."""
    if not has_store(study):
        return []
    with Registry.of(study) as registry:
        log = reconciled_log(study, registry)
        return [_row(study, registry, log, version) for version in registry.versions()]


def _row(study: Study, registry: Registry, log: DecisionLog, version: int) -> VersionRow:
    reviews, decision, origin = reviews_of(study, version), log.last_on(version), registry.provenance(version)
    decided_on = {past.review for past in log.decisions if past.version == version}
    review = next((own for own in reviews if own.run_id in decided_on), next(iter(reviews), None))
    return VersionRow(
        version=version,
        made=registry.made(version),
        architecture=registry.architecture(version),
        synthetic=registry.is_synthetic(version),
        data_version=origin["data_version"],
        images=origin["images"],
        findings=len(review.judgement.findings) if review else 0,
        figures=_figures(review.judgement, registry.test_auc(version)) if review else {},
        verdict=review.judgement.verdict if review else None,
        state=log.state_of(version),
        decision=decision and decision.model_dump(include={"action", "by", "when", "reason", "override"}),
    )


def _figures(judgement: Judgement, auc_by_image: float | None) -> dict[str, Estimate]:
    """Several findings give their means. A review of format 1 has only its criteria, and its run an AUC."""
    if len(judgement.findings) == 1:
        return {key: getattr(judgement.findings[0], key) for key in FIGURES}
    if judgement.findings:
        values = {key: [getattr(own, key).value for own in judgement.findings] for key in FIGURES}
        known = {key: [value for value in own if value is not None] for key, own in values.items()}
        return {key: Estimate(value=fmean(own)) for key, own in known.items() if own}
    rates = {row.key: Estimate(value=row.estimate.value) for row in judgement.criteria if row.key in FIGURES}
    return {"auc": Estimate(value=auc_by_image), **rates}
