"""What runs again, and what does not."""

import pytest
from studies import admit, command, copied, edit, installed_copy, json_of, reopened, write

from cxr.intake.changes import add_images

pytestmark = pytest.mark.long
OWN_STAGES = """
stages:
  summary:
    cmd: cat copy-metrics.json copy-model.json | tee summary.txt
    deps: [copy-metrics.json, copy-model.json]
    outs: [summary.txt]
  copy:
    foreach: {metrics: outputs/metrics.json, model: outputs/model/model.json}
    do:
      cmd: cp ${item} copy-${key}.json
      deps: ["${item}"]
      outs: ["copy-${key}.json"]
"""


def test_a_users_own_stages_run_after_what_they_read(ward, tmp_path):
    study = copied(ward, tmp_path)
    edit(study.root / "dvc.yaml", "\nstages:\n", OWN_STAGES)
    command(study.root, "cxr", "run", "--until", "summary")
    reopened(study, "threshold.method=fixed", "threshold.value=0.625")
    facts = json_of(study.root, "cxr", "status")
    assert facts["stale"] == ["calibrate", "copy@model", "evaluate", "copy@metrics", "summary"]
    assert not facts["data_modified"]
    assert '"threshold": 0.625' in command(study.root, "cxr", "run").stderr
    assert (study.root / "summary.txt").read_text().count('"threshold": 0.625') == 2
    assert json_of(study.root, "dvc", "status") == {}


def test_only_a_new_version_makes_a_stage_stale_and_a_bare_dvc_repro_sees_it(new_study, tmp_path, monkeypatch):
    installed = installed_copy(tmp_path, monkeypatch)
    add_images(study := new_study(), tmp_path / "january", admit(tmp_path / "january", range(24)))

    def reproduced():
        said = command(study.root, "dvc", "repro", "split").stdout
        return [line.split("'")[1] for line in said.splitlines() if line.startswith("Running stage")]

    command(study.root, "cxr", "stage", "code")
    assert reproduced() == ["code", "ingest", "validate", "split"]
    pixels = {file: file.stat().st_mtime_ns for file in study.pixel_cache.glob("*/*/pixels.u8")}
    for name in ("files.py", "imaging/reader.py", "reports/templates/audit.html", "reports/templates/leaderboard.html"):
        write(installed / name, (installed / name).read_text(), "# Reworded")
    edit(installed / "versions.py", '"split": "', '"split": "9')
    assert reproduced() == ["code", "split"]
    assert pixels and {file: file.stat().st_mtime_ns for file in pixels} == pixels

    monkeypatch.delenv("PYTHONPATH")  # another installation, which the link does not show
    assert "another version of cxr" in command(study.root, "dvc", "repro", "-fs", "split", status=255).stderr
