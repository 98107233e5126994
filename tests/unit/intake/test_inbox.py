import os
import shutil
import time
from types import SimpleNamespace

import pytest
from dicom_files import write_dicom
from studies import admit, chest, draw, draw_classes, manifest_of, reopened, write

from cxr.errors import CxrError, PassingFault
from cxr.files import file_digest
from cxr.intake.changes import add_images
from cxr.intake.inbox import REFUSED, WITHOUT_LABEL, take_inbox
from cxr.services.dvc.files import data_version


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
    assert take_inbox(study) == {}
    assert labels(study) == {"p0.png": 0, "p1.png": 1, "a.png": 1, "b.png": 0}
    version = data_version(study)
    assert (take_inbox(study), data_version(study)) == ({}, version)
    (study.local / "inbox.json").unlink()
    assert (take_inbox(study), data_version(study)) == ({}, version)
    assert {file: file_digest(file) for file in study.inbox.rglob("*.*")} == before


def test_files_that_are_still_being_written_wait_and_so_does_their_sheet(study):
    draw_classes(study.inbox, [0, 1])
    sheet = admit(study.inbox / "march", [2, 3])
    time.sleep(2)
    study = reopened(study, "automation.settle_seconds=600")
    assert (take_inbox(study), data_version(study)) == ({}, None)

    writing = [draw(study.inbox / "NORMAL/p4.png", 4), write(sheet.with_name("next.dcm.part"), "half")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cxr.intake.inbox.time", SimpleNamespace(time=lambda: writing[0].stat().st_ctime + 599))
        assert take_inbox(study) == {}
    assert list(labels(study)) == ["p0.png", "p1.png"]

    study = reopened(study, "automation.settle_seconds=0")
    assert take_inbox(study) == {REFUSED: 1}  # abandoned, by now
    writing[1].unlink()
    assert (take_inbox(study), sorted(labels(study).values())) == ({}, [0, 0, 0, 1, 1])


def test_a_later_sheet_labels_what_was_pending_but_changes_no_label(study, capsys):
    draw(study.inbox / "a.png", 0)
    draw(study.inbox / "b.png", 1)
    assert take_inbox(study) == {WITHOUT_LABEL: 2}
    write(study.inbox / "first.csv", "file,label", "a.png,normal")
    assert (take_inbox(study), labels(study)) == ({}, {"a.png": 0, "b.png": -1})
    write(study.inbox / "second.csv", "file,label", "a.png,pneumonia", "b.png,pneumonia")
    draw_classes(study.inbox / "may", [2, 3])
    write(study.inbox / "may/read.csv", "file,label", "p2.png,normal", "p3.png,pneumonia")
    assert (take_inbox(study), labels(study)) == ({REFUSED: 1}, {"a.png": 0, "b.png": -1, "p2.png": 0, "p3.png": 1})
    assert "cxr data labels" in capsys.readouterr().err


def test_a_sheet_alone_labels_by_accession_number_and_never_by_file_name(study):
    write_dicom(study.inbox / "IM1.dcm", chest(0), AccessionNumber="A1", PatientID="P1")
    take_inbox(study)
    (study.inbox / "IM1.dcm").unlink()
    write(study.inbox / "april/read.csv", "file,label", "IM1.dcm,pneumonia")
    assert (take_inbox(study), labels(study)) == ({REFUSED: 1}, {"IM1.dcm": -1})
    write(study.inbox / "march.csv", "accession,label", "A1,normal")
    write_dicom(study.inbox / "april/IM1.dcm", chest(1), AccessionNumber="A2", PatientID="P2")
    assert (take_inbox(study), list(manifest_of(study).query("status == 'usable'")["label"])) == ({}, [0, 1])


def test_last_months_sheet_never_labels_a_new_image_of_the_same_name(study):
    draw(study.inbox / "IM1.png", 0)
    sheet = write(study.inbox / "march.csv", "file,label", "IM1.png,normal")
    take_inbox(study)
    away = study.inbox.rename(study.root / "unmounted")
    study.inbox.mkdir()
    take_inbox(study)
    away.replace(study.inbox)
    for file in (sheet, draw(study.inbox / "IM1.png", 1)):
        os.utime(file, (0, 0))
    assert take_inbox(study) == {WITHOUT_LABEL: 1}
    assert list(manifest_of(study).query("status != 'skipped'")["label"]) == [0, -1]


def test_a_month_of_one_class_keeps_its_class_folder(study):
    draw(study.inbox / "PNEUMONIA/0/a.png", 1)
    draw(study.inbox / "PNEUMONIA/1/b.png", 3)
    assert (take_inbox(study), labels(study)) == ({}, {"a.png": 1, "b.png": 1})


def test_an_inbox_that_is_not_mounted_is_a_passing_fault(study):
    with pytest.raises(PassingFault, match="not there"):
        take_inbox(reopened(study, "automation.inbox=/no/such/share"))


def test_a_refused_addition_leaves_files_that_were_put_in_the_study_by_hand(study):
    own = draw(study.raw / "batch-0001/mine.png", 0)
    with pytest.raises(CxrError, match="the study's own"):
        add_images(study, study.raw)
    assert own.is_file()
