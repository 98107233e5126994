"""Which stages a change of data, settings or code has made stale."""

import sys
from pathlib import Path

from cxr.config import WEIGHTS_SUFFIX
from cxr.files import file_digest, value_digest, write_text
from cxr.integrations import dvc_repo
from cxr.integrations.dvc_files import recorded_code_versions, stage_inputs
from cxr.presets.upgrade import upgrade_files
from cxr.source import source_digest
from cxr.study import Study
from cxr.training.recipes import backbones_in_use


def code_versions(study: Study) -> dict[str, str]:
    versions = {stage: source_digest(f"cxr.stages.{stage}") for stage in stage_inputs(study)}
    # DVC cannot see weights files either, since only params.yaml names them.
    entries = [entry for entry in backbones_in_use(study.settings) if entry.endswith(WEIGHTS_SUFFIX)]
    if files := [study.home / Path(entry).expanduser() for entry in entries]:
        versions["train"] += "+" + value_digest([file.is_file() and file_digest(file) for file in files])[:12]
    return versions


def record_code_versions(study: Study) -> None:
    """A study cannot list installed files as dependencies, so its stages list these hashes as parameters."""
    lines = [f'{stage}: "{digest}"\n' for stage, digest in code_versions(study).items()]
    write_text(study.code_versions, "".join(["# Written by cxr: a hash of the source of each stage.\n", *lines]))


def stale_stages(study: Study, changes: set[str]) -> list[str]:
    """`changes` is DVC's answer. A stage is also stale when its code, or a stage before it, is."""
    recorded = recorded_code_versions(study)
    current = code_versions(study)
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
    record_code_versions(study)
    changes = dvc_repo.changed(study)
    dvc_repo.require_data(changes)
    return stale_stages(study, changes)
