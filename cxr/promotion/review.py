"""The review of a version against today's data, champion and policy."""

from importlib import metadata

from cxr.errors import CxrError
from cxr.files import file_digest, value_digest, write_text
from cxr.promotion.cautions import misses_a_loosening, objections
from cxr.promotion.decision_log import DecisionLog, reconciled_log
from cxr.promotion.display import show_standing
from cxr.promotion.looks import all_looks
from cxr.promotion.other_scorers import table_digests
from cxr.promotion.review_record import Reviewed, ReviewInputs
from cxr.promotion.saved_reviews import PAGE, load_review, page_path, reviews_of, save_review
from cxr.promotion.standing import ask_again
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.runs import Runs
from cxr.stages.before_a_run import update_splits
from cxr.study import Study, artifacts


def review_now(study: Study, version: int | None) -> Reviewed:
    """Brings the data's stages up to date first. It never trains."""
    with study.exclusively(), Registry.of(study) as registry:
        log = reconciled_log(study, registry)
        version = version or log.challenger or registry.latest()
        if version is None:
            raise CxrError("There is no model to review yet. Train one: cxr run")
        registry.require(version)
        update_splits(study)
        reviewed = review_version(study, registry, log, version)
    ask_again(study)
    return reviewed


def review_version(study: Study, registry: Registry, log: DecisionLog, version: int) -> Reviewed:
    reviewed = _standing_or_new(study, registry, log, version)
    registry.show_verdict(version, reviewed.review.judgement.verdict)
    show_standing(study, registry, log)
    return reviewed


def _standing_or_new(study: Study, registry: Registry, log: DecisionLog, version: int) -> Reviewed:
    """Redone only if what it rests on has changed. Until then a champion's is the one that it was approved on."""
    inputs = ReviewInputs.now(study, registry, log, version)
    approval = log.last_on(version, "approve")
    if version == log.champion and approval and approval.review:
        with Runs.of(study) as runs:
            review, public_page = load_review(runs, approval.review), runs.read(approval.review, PAGE)
        if all(getattr(review.basis, name) == getattr(inputs, name) for name in ("data", "labels", "split", "policy")):
            page = page_path(study, version, review.key)
            if not page.is_file():
                write_text(page, public_page.decode())
            return Reviewed(review, page)

    shown = study.settings.model_dump(include={"evaluation", "model_card", "promotion"})
    del shown["promotion"]["approval"]
    other_models = len({look.model for look in all_looks(study)} - {inputs.weights})
    objected, manifest = objections(study, registry, log, version), file_digest(artifacts.MANIFEST.at(study))
    facts = [
        version,
        inputs.model_dump(),
        shown,
        manifest,
        other_models,
        objected,
        metadata.version("cxr"),
        *table_digests(study),
    ]
    key = value_digest(facts)[:16]
    page = page_path(study, version, key)
    # Only the newest can stand, since a review's cautions depend on those before it.
    newest = reviews_of(study, version)[:1]
    saved = [review for review in newest if review.key == key and not misses_a_loosening(study, review)]
    if not (saved and page.is_file()):
        # Imported here: an unchanged study should not wait for the plots and the statistics.
        from cxr.promotion.assessment import assess
        from cxr.reports.review import review_pages

        review, content = assess(study, registry, log, version, inputs, key)
        private, public = review_pages(content)
        write_text(page, private)
        saved = saved or [save_review(study, review, public, registry.recipe(version))]
    return Reviewed(saved[0], page)
