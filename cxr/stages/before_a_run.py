"""Readying a study for a run."""

from cxr.process.progress import logger
from cxr.services.dvc.files import CODE
from cxr.services.dvc.pipeline import changed, require_data, stages_until
from cxr.stages import code
from cxr.stages.runner import reproduce_stage
from cxr.study import Study
from cxr.study.new_settings import upgrade_files


def prepare(study: Study) -> list[str]:
    """Returns the stages that may have work to do."""
    study.require_room()
    if upgraded := upgrade_files(study):
        logger.info(f"Added to {' and '.join(upgraded)} what this version of cxr needs there")
    code.run(study)
    changes = changed(study)
    require_data(study, changes)
    if CODE in changes:
        reproduce_stage(study, CODE)
    return [stage for stage in changes if stage != CODE]


def update_splits(study: Study) -> None:
    """Runs the stages through `split` that are stale. The caller holds the study's lock."""
    stale = prepare(study)
    for stage in stages_until(study, "split"):
        if stage in stale:
            reproduce_stage(study, stage)
