"""Which stages a change of data, settings or code has made stale."""

from ruamel.yaml import YAML

from cxr.files import write_text
from cxr.integrations import dvc_repo
from cxr.integrations.dvc_files import stage_inputs
from cxr.source import source_digest
from cxr.study import Study


def code_versions(study: Study) -> dict[str, str]:
    return {stage: source_digest(f"cxr.stages.{stage}") for stage in stage_inputs(study)}


def record_code_versions(study: Study) -> None:
    """A study cannot list installed files as dependencies, so its stages list these hashes as parameters."""
    lines = [f'{stage}: "{digest}"\n' for stage, digest in code_versions(study).items()]
    write_text(study.code_versions, "".join(["# Written by cxr: a hash of the source of each stage.\n", *lines]))


def stale_stages(study: Study, changes: set[str]) -> list[str]:
    """`changes` is DVC's answer. A stage is also stale when its code, or a stage before it, is."""
    recorded = YAML(typ="safe").load(study.code_versions) if study.code_versions.is_file() else {}
    current = code_versions(study)
    stale: list[str] = []
    for stage, inputs in stage_inputs(study).items():
        if stage in changes or recorded.get(stage) != current[stage] or inputs & set(stale):
            stale.append(stage)
    return stale


def prepare(study: Study) -> list[str]:
    """Readies the study for a run, and returns the stages that may have work to do."""
    record_code_versions(study)
    changes = dvc_repo.changed(study)
    dvc_repo.require_data(changes)
    return stale_stages(study, changes)
