"""The review of a version against today's data, champion and policy."""

from dataclasses import dataclass
from pathlib import Path

from cxr.errors import CxrError
from cxr.files import replacing, value_digest, write_text
from cxr.integrations import dvc_stages
from cxr.integrations.dvc_files import stages_until
from cxr.integrations.registry import Registry
from cxr.promotion.cautions import misses_a_loosening, objections
from cxr.promotion.log import DecisionLog
from cxr.promotion.record import PAGE, Basis, Review, load_review, reviews_of, save_review
from cxr.source import source_digest
from cxr.stages.staleness import prepare
from cxr.study import Study


@dataclass(frozen=True)
class Reviewed:
    review: Review
    page: Path


def review_now(study: Study, version: int | None) -> Reviewed:
    """Brings the data's stages up to date first. It never trains."""
    with study.exclusively(), Registry.of(study) as registry:
        log = DecisionLog(registry)
        version = version or log.challenger or registry.latest()
        if version is None:
            raise CxrError("There is no model to review yet. Train one: cxr run")
        registry.require(version)
        stale = prepare(study)
        for stage in stages_until(study, "split"):
            if stage in stale:
                dvc_stages.reproduce(study, stage)
        return review_version(registry, log, version)


def review_version(registry: Registry, log: DecisionLog, version: int) -> Reviewed:
    """Redone only if what it rests on has changed. Until then a champion's is the one that it was approved on."""
    study = registry.study
    basis = Basis.now(registry, log, version)
    approval = log.last_on(version, "approve")
    if version == log.champion and approval and approval.review:
        review = load_review(registry.runs, approval.review)
        if all(getattr(review.basis, name) == getattr(basis, name) for name in ("data", "labels", "split", "policy")):
            page = _page_path(study, version, review.key)
            if not page.is_file():
                with replacing(page) as draft:
                    draft.write_bytes(registry.runs.read(review.run_id, PAGE))
            registry.show_verdict(version, review.judgement.verdict)
            return Reviewed(review, page)

    shown = study.settings.model_dump(include={"evaluation", "model_card"})
    looks = len(registry.runs.finished(kind="candidate"))
    objected = objections(registry, log, version)
    key = value_digest(
        [version, basis.model_dump(), shown, looks, objected, source_digest("cxr.promotion.assessment")]
    )[:16]
    page = _page_path(study, version, key)
    # Only the newest can stand, since a review's cautions depend on those before it.
    newest = reviews_of(registry.runs, version)[:1]
    saved = [review for review in newest if review.key == key and not misses_a_loosening(registry.runs, review)]
    if not (saved and page.is_file()):
        # Imported here: an unchanged study should not wait for torch.
        from cxr.promotion.assessment import assess
        from cxr.reports.review import review_pages

        review, findings = assess(registry, log, version, basis, key)
        private, public = review_pages(findings)
        write_text(page, private)
        saved = saved or [save_review(registry.runs, review, public, registry.recipe(version))]
    registry.show_verdict(version, saved[0].judgement.verdict)
    return Reviewed(saved[0], page)


def _page_path(study: Study, version: int, key: str) -> Path:
    return study.reviews / f"version-{version}-{key[:8]}.html"
