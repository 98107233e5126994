"""Splits, batches and a study's privacy under everyday git and DVC commands."""

import grp
import os
import shutil
import stat

import pytest
from processes import eventually
from studies import admit, command, commit, copied, killed_at, output, reopened, run_stages, write

from cxr.cohort.records import Records
from cxr.errors import CxrError
from cxr.intake.changes import add_images
from cxr.intake.drop_batch import drop_batches
from cxr.intake.file_permissions import share
from cxr.intake.recovery import recover
from cxr.services.dvc import pipeline
from cxr.services.dvc import repo as dvc_repo
from cxr.stages.runner import run_stage
from cxr.study import Study

pytestmark = pytest.mark.long


def add(study, folder, numbers, external=None):
    add_images(study, folder, folder / "worksheet.csv" if folder.exists() else admit(folder, numbers), external)


def splits(study):
    run_stages(study, "ingest", "validate", "split")
    return output(study, "splits.csv").set_index("patient")["split"]


def test_months_that_are_added_again_in_another_order_and_a_clone_of_the_branch_move_nobody(new_study, tmp_path):
    study = new_study()
    add(study, tmp_path / "january", range(30))
    command(study.root, "dvc", "repro", "split")
    commit(study.root)
    add(study, tmp_path / "february", range(30, 60))
    before = splits(study)
    commit(study.root)
    command(study.root, "git", "checkout", "-b", "again", "HEAD~")
    command(study.root, "dvc", "checkout", "--force", "--allow-missing")
    add(study, tmp_path / "march", range(60, 80))
    add(study, tmp_path / "february", [])
    assert (after := splits(study))[before.index].equals(before)

    command(study.root, "dvc", "remote", "add", "--default", "vault", tmp_path / "vault")
    command(study.root, "dvc", "push", "data/raw.dvc", "data/key.dvc")
    command(study.root, "git", "rm", "--force", "dvc.lock")  # a team's branch has none
    write(study.params, study.params.read_text().replace("  seed: 0", "  seed: 7"))
    commit(study.root)
    for name, options in {"clone": [], "without tags": ["--no-tags"]}.items():
        command(tmp_path, "git", "clone", *options, study.root, name)
        command(tmp_path / name, "dvc", "pull", "data/raw.dvc", "data/key.dvc")
    assert splits(Study(tmp_path / "clone")).equals(after)
    with pytest.raises(CxrError, match="names a ledger of splits that is not here"):
        splits(Study(tmp_path / "without tags"))


def test_no_stage_runs_on_splits_that_another_copy_disputes(new_study, tmp_path):
    add(study := new_study(), tmp_path / "january", range(30))
    other = reopened(copied(study, tmp_path), "split.seed=7")
    assert not splits(study).equals(splits(other))
    command(study.root, "git", "fetch", "--tags", other.root)
    with pytest.raises(CxrError, match="Another copy of the study"):
        run_stage(study, "train")


def test_dropping_takes_one_batch_or_set_with_what_its_table_said_even_if_killed(new_study, tmp_path):
    study = new_study()
    add_images(study, admit(tmp_path / "january", [0, 1]).parent.rename(tmp_path / "unread"))
    sheet = admit(tmp_path / "february", [2])
    write(sheet, sheet.read_text(), "gone.dcm,normal,")
    add_images(study, sheet.parent, sheet)
    add(study, tmp_path / "far", [3], "far")
    add(study, tmp_path / "march", [4])
    step = 0
    while killed_at(step := step + 4, study, lambda study: drop_batches(study, "batch-0002")):
        recover(study)
        assert pipeline.DATA not in pipeline.changed(study)
        if not (study.raw / "batch-0002").exists():
            break
    assert "batch-0003" in command(study.root, "cxr", "data", "drop", "far").stdout
    records = Records.read(study.raw)
    assert (list(records.images["batch"]), len(records.unmatched)) == (["batch-0001", "batch-0001", "batch-0004"], 0)
    assert len(list(study.raw.glob("batch-*/*"))) == 3
    drop_batches(study, "batch-0004")
    add(study, tmp_path / "march", [])
    assert command(study.root, "cxr", "data", "list").stdout.split()[-3] == "batch-0005"
    with pytest.raises(CxrError, match="no batch or external set ''"):
        drop_batches(study, "")


def test_a_study_is_private_until_it_is_shared(new_study):
    def modes():
        return [stat.S_IMODE(path.stat().st_mode) for path in (study.root, study.key, study.local / "dvc/repo")]

    study = new_study()
    assert modes() == [0o700, 0o600, 0o700]
    for path in (study.root, study.local / "dvc/repo"):  # as a clone, or an earlier release, leaves them
        path.chmod(0o777)
    recover(study)
    assert modes() == [0o700, 0o600, 0o700]
    assert "safe.directory" in command(study.root, "cxr", "share", "--group", grp.getgrgid(os.getgid()).gr_name).stdout
    recover(study)
    assert modes() == [0o2770, 0o660, 0o2770]
    share(study, None)
    recover(study)
    assert modes() == [0o700, 0o600, 0o700]


@pytest.mark.slowest
def test_experiments_aside_and_in_the_queue_share_the_studys_splits(ward, tmp_path):
    study = Study(shutil.copytree(ward.root, tmp_path / "study", symlinks=True))
    command(study.root, "dvc", "exp", "run", "--name", "older", "-S", "threshold.sensitivity=0.9")
    add(study, tmp_path / "april", range(100, 130))
    before = splits(study)
    commit(study.root)
    command(study.root, "dvc", "exp", "apply", "older")
    add(study, tmp_path / "may", range(130, 140))
    add(study, tmp_path / "april", [])
    commit(study.root)
    command(study.root, "dvc", "exp", "run", "--temp", "--name", "aside", "-S", "train.epochs=1", "-S", "split.seed=3")
    command(study.root, "dvc", "exp", "run", "--queue", "-S", "train.epochs=1", "-S", "threshold.sensitivity=0.8")
    try:
        command(study.root, "dvc", "queue", "start")
        eventually(lambda: " 0 active" in command(study.root, "dvc", "queue", "status").stdout, 200)
    finally:
        command(study.root, "dvc", "queue", "stop", "--kill")
    assert "Success" in command(study.root, "dvc", "queue", "status").stdout
    command(study.root, "dvc", "exp", "apply", "aside")
    aside = output(study, "splits.csv").set_index("patient")["split"]
    assert aside[before.index].equals(before)
    assert splits(study).equals(aside)


def test_another_pipeline_scores_with_the_champion(ward, tmp_path):
    study, outer = copied(ward, tmp_path), tmp_path / "outer"
    command(tmp_path, "git", "init", outer)
    dvc_repo.start_repository(Study(outer))
    scoring = f"cd '{study.root}' && cxr predict data/raw/batch-0001 --out '{outer}/scores.csv' && cxr status"
    write(outer / "dvc.yaml", "stages:", "  score:", f"    cmd: {scoring}")
    assert "version 1" in command(outer, "dvc", "repro").stdout
    assert (outer / "scores.csv").read_text().count(",ok,1,") == 50
    assert not (outer / "mlflow.db").exists()
