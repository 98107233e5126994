"""Readying a study for a run."""

from cxr.process.progress import logger
from cxr.services.dvc.files import CODE
from cxr.services.dvc.pipeline import changed, require_data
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
