"""Which stages a change of data, settings or code has made stale."""

import sys

from cxr.integrations import dvc_repo, dvc_stages
from cxr.integrations.dvc_files import CODE, recorded_code_versions, stage_inputs
from cxr.presets.upgrade import upgrade_files
from cxr.stages import code
from cxr.study import Study


def stale_stages(study: Study, changes: set[str]) -> list[str]:
    """`changes` is DVC's answer. A stage is also stale when its code, or a stage before it, is."""
    recorded = recorded_code_versions(study)
    current = code.code_versions(study)
    stale: list[str] = []
    for stage, inputs in stage_inputs(study).items():
        if stage in changes or recorded.get(stage) != current[stage] or inputs & set(stale):
            stale.append(stage)
    return stale


def prepare(study: Study) -> list[str]:
    """Readies the study for a run, and returns the stages that may have work to do."""
    study.require_room()
    if upgraded := upgrade_files(study):
        print(f"Added to {' and '.join(upgraded)} what this version of cxr needs there", file=sys.stderr)
    code.run(study)
    changes = dvc_repo.changed(study)
    dvc_repo.require_data(study, changes)
    if CODE in changes:
        dvc_stages.reproduce(study, CODE)
    return stale_stages(study, changes)
