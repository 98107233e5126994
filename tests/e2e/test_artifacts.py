"""The declarations of the outputs say what is really written."""

from ruamel.yaml import YAML
from studies import holders

from cxr.intake.withdrawal.traces import NAMING_PATIENTS
from cxr.study import artifacts
from cxr.study.preset_files import pipeline_text


def test_the_stages_write_just_what_is_declared_and_only_the_declared_name_patients(first):
    written = {file for file in first.outputs.rglob("*") if file.is_file()}
    declared = {artifact.at(first) for artifact in artifacts.ALL}
    assert [file for file in written if declared.isdisjoint([file, file.parent])] == []
    naming = set(holders(first.outputs, b"phantom-0"))
    assert len(naming) > 4
    for file in naming:
        (artifact,) = (artifact for artifact in NAMING_PATIENTS if artifact.at(first) in (file, file.parent))
        assert file.read_bytes().startswith(artifact.opening)


def test_dvc_versions_each_output_of_a_stage():
    stages = YAML(typ="safe").load(pipeline_text())["stages"].values()
    entries = [entry for stage in stages for entry in (*stage["outs"], *stage.get("metrics", []))]
    listed = {entry if isinstance(entry, str) else next(iter(entry)) for entry in entries}
    declared = {"/".join(artifact.path.split("/")[:2]) for artifact in artifacts.ALL}
    of_commands = {f"outputs/{name}" for name in ("reviews", "monitoring", "versions.html", "evaluations", "rechecks")}
    assert declared ^ listed == {"code.yaml", ".cxr-source", *of_commands}
