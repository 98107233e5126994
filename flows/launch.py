"""Starting a retraining from the command line or from Python."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cxr.errors import CxrError
from cxr.process.progress import logger
from cxr.services.dvc.files import data_version
from cxr.services.dvc.pipeline import stages_until
from cxr.study import Study
from cxr.study.params import edit_settings

if TYPE_CHECKING:
    from cxr.promotion.outcome import Outcome


def run_study(study: Study, until: str | None, assignments: Sequence[str]) -> "Outcome | None":
    with study.exclusively():
        if until:
            stages_until(study, until)
        if assignments:
            edit_settings(study.params, assignments)
        _ = study.settings
    if data_version(study) is None:
        raise CxrError("The study has no images. Add some: cxr data add FOLDER")
    return (None if until or assignments else _unchanged_outcome(study)) or _run_the_flow(study, until)


def _unchanged_outcome(study: Study) -> "Outcome | None":
    """A run that would do nothing is not worth starting Prefect for."""
    if study.settings.automation.push or study.settings.automation.git_remote:
        return None
    from cxr.intake.recovery import recover
    from cxr.promotion.outcome import last_outcome
    from cxr.stages.before_a_run import prepare

    with study.exclusively():
        recover(study)
        if (outcome := last_outcome(study)) is None or prepare(study):
            return None
    for stage in stages_until(study, None):
        logger.info(f"[{stage}] up to date")
    return outcome


def _run_the_flow(study: Study, until: str | None) -> "Outcome | None":
    from cxr.flows.server import prefect_api

    with prefect_api(study) as wait_for_prefect:
        from cxr.flows.privacy import with_cause
        from cxr.flows.retrain import retrain

        from cxr.promotion.outcome import Outcome

        if until is None:
            import cxr.flows.model_steps  # noqa: F401  (while the server starts)
        wait_for_prefect()
        outcome = with_cause(lambda: retrain(str(study.root), until))
    return outcome if isinstance(outcome, Outcome) else None
