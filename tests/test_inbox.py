import shutil
import time

import pytest
from studies import admit, draw, draw_classes, manifest_of, reopened, write

from cxr.errors import CxrError, PassingFault
from cxr.files import file_digest
from cxr.intake.changes import add_images
from cxr.intake.inbox import take_inbox
from cxr.integrations.dvc_files import data_version


@pytest.fixture
def study(new_study):
    study = new_study("pneumonia", "automation.settle_seconds=0")
    study.inbox.mkdir()
    return study


def labels(study):
    manifest = manifest_of(study).query("status != 'skipped'")
    return {name.split("/")[-1]: label for name, label in manifest["label"].items()}


def test_class_folders_sheets_and_archives_are_taken_once_and_the_inbox_is_not_changed(study, tmp_path):
    draw_classes(study.inbox, [0, 1])
    draw(study.inbox / "march/a.png", 2)
    write(study.inbox / "march/read.csv", "file,label", "a.png,pneumonia")
    write(study.inbox / "march/~$read.xlsx", "Excel has it open")
    draw(tmp_path / "april/b.png", 3)
    write(tmp_path / "april/read.csv", "file,label", "b.png,normal")
    shutil.make_archive(study.inbox / "april", "zip", tmp_path / "april")
    before = {file: file_digest(file) for file in study.inbox.rglob("*.*")}
    assert take_inbox(study) == 0
    assert labels(study) == {"p0.png": 0, "p1.png": 1, "a.png": 1, "b.png": 0}
    version = data_version(study)
    assert (take_inbox(study), data_version(study)) == (0, version)
    (study.local / "inbox.json").unlink()
    assert (take_inbox(study), data_version(study)) == (0, version)
    assert {file: file_digest(file) for file in study.inbox.rglob("*.*")} == before


def test_files_that_are_still_being_written_wait_and_so_does_their_sheet(study, monkeypatch):
    study = reopened(study, "automation.settle_seconds=600")
    draw_classes(study.inbox, [0, 1])
    sheet = admit(study.inbox / "march", [2, 3])
    write(study.inbox / "NORMAL/p4.png.part", "half")
    unfinished = write(sheet.with_name("next.dcm.partial"), "half")
    take_inbox(study)
    assert data_version(study) is None

    now = time.time()
    monkeypatch.setattr("cxr.intake.inbox.time.time", lambda: now + 601)
    take_inbox(study)
    assert list(labels(study)) == ["p0.png", "p1.png"]
    unfinished.unlink()
    take_inbox(study)
    assert sorted(labels(study).values()) == [0, 0, 1, 1]


def test_a_later_sheet_labels_what_was_pending_but_changes_no_label(study, capsys):
    draw(study.inbox / "a.png", 0)
    draw(study.inbox / "b.png", 1)
    take_inbox(study)
    write(study.inbox / "first.csv", "file,label", "a.png,normal")
    assert (take_inbox(study), labels(study)) == (0, {"a.png": 0, "b.png": -1})
    write(study.inbox / "second.csv", "file,label", "a.png,pneumonia", "b.png,pneumonia")
    draw_classes(study.inbox / "may", [2, 3])
    write(study.inbox / "may/read.csv", "file,label", "p2.png,normal", "p3.png,pneumonia")
    assert (take_inbox(study), labels(study)) == (1, {"a.png": 0, "b.png": -1, "p2.png": 0, "p3.png": 1})
    assert "cxr data labels" in capsys.readouterr().err


def test_last_months_sheet_never_labels_a_new_image_of_the_same_name(study):
    draw(study.inbox / "IM1.png", 0)
    write(study.inbox / "march.csv", "file,label", "IM1.png,normal")
    take_inbox(study)
    draw(study.inbox / "IM1.png", 1)
    take_inbox(study)
    assert list(manifest_of(study).query("status != 'skipped'")["label"]) == [0, -1]


def test_an_inbox_that_is_not_mounted_is_a_passing_fault(study):
    with pytest.raises(PassingFault, match="not there"):
        take_inbox(reopened(study, "automation.inbox=/no/such/share"))


def test_a_refused_addition_leaves_files_that_were_put_in_the_study_by_hand(study):
    own = draw(study.raw / "batch-0001/mine.png", 0)
    with pytest.raises(CxrError, match="the study's own"):
        add_images(study, study.raw)
    assert own.is_file()
