"""A withdrawal survives checkouts, pulls, clones and kills, and costs no other image."""

import itertools
import shutil
import zipfile

import numpy as np
import openpyxl
import pytest
from dicom_files import write_dicom
from studies import chest, command, commit, copied, holders, json_of, killed_at, manifest_of, reopened, write

from cxr.cohort.records import Records
from cxr.intake.changes import add_images
from cxr.intake.drop_batch import drop_batches
from cxr.intake.inbox import take_inbox
from cxr.intake.new_study import create_study
from cxr.intake.recovery import recover
from cxr.intake.withdrawal.erasure import purge_remote, unpurged_remotes
from cxr.intake.withdrawal.remove import remove_patient
from cxr.services.dvc import pipeline
from cxr.services.dvc import repo as dvc_repo
from cxr.study import Study

pytestmark = pytest.mark.long
THEIRS = [b"MRN7125", b"Smith", b"ACC7125"]


def export(folder, numbers):
    """A folder and a report for each patient, and a worksheet that names no patient."""
    for number in numbers:
        name = "Smith" if number == 7125 else "Other"
        tags = {"PatientID": f"MRN{number}", "PatientName": name, "AccessionNumber": f"ACC{number}"}
        write_dicom(folder / f"MRN{number}/IM1.dcm", chest(number), **tags)
        write(folder / f"MRN{number}/{name}_report.pdf", "A report")
    rows = [f"ACC{number},{'pneumonia' if number % 2 else 'normal'}" for number in numbers]
    return folder, write(folder / "worksheet.csv", "accession,label", *rows)


def patients(study):
    return sorted(int(file.parent.name[3:]) for file in study.raw.glob("batch-*/*/*.dcm"))


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    """Split, committed, tagged and pushed, with the patient who is to withdraw."""
    folder = tmp_path_factory.mktemp("pushed")
    study = create_study(folder / "study", "pneumonia")
    add_images(study, *export(folder / "export", [*range(24), 7125]))
    command(study.root, "dvc", "remote", "add", "--default", "vault", "../vault")
    command(study.root, "dvc", "repro", "split")
    command(study.root, "dvc", "push")
    commit(study.root)
    command(study.root, "git", "tag", "march")
    return study


@pytest.fixture
def study(pushed, tmp_path):
    shutil.copytree(pushed.root.parent / "vault", tmp_path / "vault")
    study = Study(shutil.copytree(pushed.root, tmp_path / "study", symlinks=True))
    recover(study)
    assert len(holders(study.root, *THEIRS)) > 10
    return study


def test_going_back_a_commit_and_pulling_loses_nobody_else_and_brings_nobody_back(study, tmp_path):
    for copy in ("splits of March.csv", "reviews/for the board.csv", "monitoring/splits.csv"):
        shutil.copy(study.outputs / "splits.csv", write(study.outputs / copy))
    remove_patient(study, "MRN7125", "consent withdrawn")
    assert holders(study.root, *THEIRS) == []
    add_images(study, *export(tmp_path / "april", [30, 31]))
    command(study.root, "git", "checkout", "HEAD", "--", "data/raw.dvc")
    command(study.root, "dvc", "checkout", "--force", "data/raw.dvc")
    assert patients(study) == [*range(24)]
    command(study.root, "dvc", "pull", "data/raw.dvc")
    assert (patients(study), len(Records.read(study.raw).withdrawn) > 0) == ([*range(24)], True)

    # With the cache gone, DVC fetches the patient from the remote that nobody has purged.
    shutil.rmtree(study.root / ".dvc/cache")
    dvc_repo.forget_indexes(study)
    command(study.root, "git", "checkout", "--force", "march")
    command(study.root, "dvc", "fetch", "--all-tags")
    command(study.root, "dvc", "checkout", "--force", "--allow-missing")
    assert 7125 in patients(study)
    assert "from before a withdrawal" in command(study.root, "dvc", "repro", "-fs", "split", status=255).stderr
    assert not json_of(study.root, "cxr", "status")["data_modified"]
    assert (patients(study), holders(study.root, *THEIRS)) == ([*range(24)], [])
    command(study.root, "dvc", "repro", "split")
    assert holders(study.root, *THEIRS) == []


def test_one_command_clears_the_remote_and_a_clone_of_an_old_commit_knows(study, tmp_path):
    other = create_study(tmp_path / "other", "pneumonia")
    write_dicom(tmp_path / "elsewhere/normal/x.dcm", chest(99), PatientID="MRN7125", PatientName="Namesake")
    add_images(other, tmp_path / "elsewhere")
    command(other.root, "dvc", "remote", "add", "--default", "vault", "../vault")
    command(other.root, "dvc", "push", "data/raw.dvc")
    command(tmp_path, "git", "init", "--bare", "--initial-branch=main", "origin.git")
    command(study.root, "git", "push", "../origin.git", "main")
    command(tmp_path, "git", "clone", "origin.git", "worker")
    worker = Study(tmp_path / "worker")
    command(worker.root, "dvc", "pull", "--allow-missing")
    manifest_of(worker)

    remove_patient(study, "MRN7125", "consent withdrawn")
    assert "Files deleted from vault" in command(study.root, "cxr", "data", "purge").stdout
    assert (holders(tmp_path / "vault", *THEIRS[1:]), len(holders(tmp_path / "vault", b"Namesake"))) == ([], 1)
    assert purge_remote(study, "vault") == 0

    # No commit has been made since, and a plain push and pull carry the withdrawal all the same.
    command(study.root, "git", "push", "../origin.git", "main")
    recover(worker)
    command(worker.root, "git", "pull", "origin", "main")
    recover(worker)
    assert (unpurged_remotes(study), unpurged_remotes(worker)) == ([], ["vault"])
    assert holders(worker.root, *THEIRS) == []
    pixels = np.fromfile(next(worker.pixel_cache.glob("*/reader-2/pixels.u8")), np.uint8).reshape(-1, 224 * 224)
    assert (len(pixels), pixels.any(axis=1).sum()) == (25, 24)
    command(tmp_path, "git", "clone", "--no-tags", "origin.git", "clone")
    command(tmp_path / "clone", "dvc", "pull", "data/raw.dvc", "data/key.dvc")
    assert (patients(Study(tmp_path / "clone")), holders(tmp_path / "clone", *THEIRS)) == ([*range(24)], [])
    command(tmp_path / "clone", "git", "fetch", "--tags")
    assert not json_of(tmp_path / "clone", "cxr", "status")["data_modified"]
    objects = command(study.root, "git", "cat-file", "--batch-all-objects", "--batch", errors="replace").stdout
    assert not any(word in objects for word in ("MRN", "ACC", "consent"))


def test_a_copy_with_other_modes_still_checks_out_the_commit_before_a_withdrawal(study, tmp_path):
    remove_patient(study, "MRN7125", "consent withdrawn")
    command(tmp_path, "sh", "-c", "umask 077; cp -r study copy")
    recover(copy := Study(tmp_path / "copy"))
    command(copy.root, "git", "checkout", "--force", "march")
    command(copy.root, "dvc", "status")
    command(copy.root, "dvc", "checkout", "--force", "data/raw.dvc")
    assert patients(copy) == [*range(24)]


def test_a_withdrawal_that_is_killed_at_any_step_is_finished_by_the_next_command(new_study, tmp_path):
    original = new_study()
    add_images(original, *export(tmp_path / "export", [1, 7125]))
    for step in itertools.count(1, 3):
        study = copied(original, tmp_path / str(step))
        was_cut = killed_at(step, study, lambda study: remove_patient(study, "MRN7125", "consent withdrawn"))
        recover(study)
        assert pipeline.DATA not in pipeline.changed(study)
        is_withdrawn = bool(list(study.journal.glob("withdrawals-*")))
        assert (patients(study), not holders(study.root, *THEIRS)) == ([1] if is_withdrawn else [1, 7125], is_withdrawn)
        if not was_cut:
            break
    assert (step > 30, is_withdrawn) == (True, True)


def test_a_dropped_batch_a_second_index_and_a_running_worksheet_keep_no_trace(new_study, tmp_path):
    study = new_study()
    add_images(study, *export(tmp_path / "march", [1]))
    add_images(study, *export(tmp_path / "april", [2, 7125]))
    (study.root / ".dvc/config.local").unlink()  # as in a new clone
    command(study.root / "data", "dvc", "status")
    assert holders(study.root / "data/.cxr", b"MRN7125")
    drop_batches(study, "batch-0002")
    remove_patient(study, "MRN7125", "consent withdrawn")
    assert holders(study.root, *THEIRS) == []

    folder, sheet = export(tmp_path / "may", [3, 7125])
    shutil.rmtree(folder / "MRN7125")
    add_images(study, folder, sheet)
    assert add_images(study, *export(tmp_path / "june", [4, 7125])).withdrawn == 1
    assert (patients(study), holders(study.root, *THEIRS)) == ([1, 3, 4], [])


def test_the_studys_own_inbox_is_cleared_of_them_and_of_nobody_else(new_study, tmp_path, capsys):
    study = new_study("pneumonia", "automation.settle_seconds=0")
    export(study.inbox / "march", [1, 7125])
    take_inbox(study)
    folder, sheet = export(tmp_path / "april", [2, 7125])
    book = openpyxl.Workbook()
    for line in sheet.read_text().splitlines():
        book.active.append(line.split(","))
    book.save(sheet.with_suffix(".xlsx"))
    sheet.unlink()
    shutil.make_archive(study.inbox / "april", "zip", folder)

    remove_patient(study, "MRN7125", "consent withdrawn")
    zipfile.ZipFile(study.inbox / "april.zip").extractall(tmp_path / "left")
    zipfile.ZipFile(tmp_path / "left/worksheet.xlsx").extractall(tmp_path / "left/sheet")
    assert holders(study.root, *THEIRS) == holders(tmp_path / "left", *THEIRS) == []
    export(study.inbox / "may", [3, 7125])
    assert take_inbox(study) == {}
    assert holders(study.root, *THEIRS) == []
    assert list(manifest_of(study).query("status == 'usable'")["label"]) == [1, 0, 1]

    export(tmp_path / "share/june", [4, 7125])
    take_inbox(reopened(study, f"automation.inbox={tmp_path / 'share'}"))
    assert f"{tmp_path}/share/june/MRN7125/IM1.dcm" in capsys.readouterr().err
    assert (tmp_path / "share/june/MRN7125/IM1.dcm").is_file()
