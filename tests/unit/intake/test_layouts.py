"""Folders, archives and the public sets as they are downloaded."""

import hashlib
import http.server
import os
import shutil
import tarfile
import threading
import warnings
import zipfile
from functools import partial

import pytest
from dicom_files import write_dicom
from studies import chest, draw, draw_classes, manifest_of, output, run_stages, write

from cxr.errors import CxrError
from cxr.files import read_json
from cxr.imaging.phantoms import save_phantom
from cxr.intake import fetch
from cxr.intake.archives import unpack
from cxr.intake.changes import add_images
from cxr.services.dvc.files import data_version


def usable(study, *columns):
    manifest = manifest_of(study).query("status == 'usable'")
    return {path: tuple(row) for path, row in manifest[list(columns)].iterrows()}


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_kermany_from_kaggle(new_study, source):
    names = [
        "train/NORMAL/NORMAL2-IM-0115-0001.jpeg",
        "train/PNEUMONIA/person12_bacteria_47.jpeg",
        "val/PNEUMONIA/BACTERIA-40699-0001.jpeg",
        "test/NORMAL/IM-0115-0001.jpeg",
    ]
    for number, name in enumerate(names):
        draw(source / "chest_xray" / name, number)
        draw(source / "chest_xray/chest_xray" / name, number)
        write(source / "chest_xray/__MACOSX/chest_xray" / name, "resource fork")
    write(source / "chest_xray/train/.DS_Store", "x")
    write(source / "chest_xray/train/NORMAL/Thumbs.db", "x")
    study, before = new_study(), snapshot(source)
    add_images(study, source)
    assert snapshot(source) == before
    assert usable(study, "label", "patient", "given_split") == {
        f"chest_xray/{names[0]}": (0, "NORMAL2-IM-0115", "train"),
        f"chest_xray/{names[1]}": (1, "person12", "train"),
        f"chest_xray/{names[2]}": (1, "BACTERIA-40699", "val"),
        f"chest_xray/{names[3]}": (0, "IM-0115", "test"),
    }
    assert manifest_of(study)["status"].value_counts().to_dict() == {"skipped": 10, "usable": 4}
    assert [kinds for (kinds,) in usable(study, "kinds").values()].count("bacterial pneumonia") == 2


def test_shenzhen_and_montgomery(new_study, source):
    draw(source / "MontgomerySet/CXR_png/MCUCXR_0023_1.png", 0)
    draw(source / "MontgomerySet/ManualMask/leftMask/MCUCXR_0023_1.png", 1)
    draw(source / "ChinaSet_AllFiles/CXR_png/CHNCXR_0313_0.png", 2)
    write(source / "MontgomerySet/ClinicalReadings/MCUCXR_0023_1.txt", "reading")
    study = new_study("tuberculosis")
    add_images(study, source)
    assert sorted(usable(study, "label", "patient").values()) == [(0, "CHNCXR_0313"), (1, "MCUCXR_0023")]


def test_covid_radiography_database(new_study, source):
    for number, name in enumerate(["COVID", "Normal", "Lung_Opacity", "Viral Pneumonia"]):
        draw(source / "COVID" / name / "images" / f"{name}-1.png", number)
        draw(source / "COVID" / name / "masks" / f"{name}-1.png", number + 4)
    study = new_study("covid")
    add_images(study, source)
    expected = [("COVID", 1), ("Lung_Opacity", 0), ("Normal", 0), ("Viral Pneumonia", 0)]
    assert sorted(usable(study, "label_text", "label").values()) == expected


def test_cohen(new_study, source):
    rows = [
        "COVID-19,AP Supine,X-ray",
        '"COVID-19, ARDS",PA,X-ray',
        "Klebsiella,AP,X-ray",
        "todo,,X-ray",
        "COVID-19,L,X-ray",
        "COVID-19,Axial,CT",
    ]
    for number in range(len(rows)):
        draw(source / "images" / f"{number}.jpg", number)
    header = "patientid,offset,sex,age,finding,view,modality,date,location,folder,filename,doi"
    lines = [f"{number // 2},,M,54,{row},3/4/20,Here,images,{number}.jpg," for number, row in enumerate(rows)]
    table = write(source / "metadata.csv", header, *lines, "9,,,,COVID-19,Axial,CT,,,volumes,scan.nii.gz,")
    study = new_study("covid")
    add_images(study, source, table)
    assert list(usable(study, "label", "patient", "view").values()) == [
        (1, "0", "AP"),
        (1, "0", "PA"),
        (0, "1", "AP"),
    ]
    statuses = manifest_of(study)["status"]
    assert list(statuses[["images/3.jpg", "images/4.jpg", "images/5.jpg", "scan.nii.gz"]]) == [
        "pending",
        "unsuitable",
        "unsuitable",
        "unmatched",
    ]


def test_rsna(new_study, source):
    for number, name in enumerate(["train_images/aa-1", "train_images/bb-2", "test_images/cc-3"]):
        tags = {
            "SOPClassUID": "1.2.840.10008.5.1.4.1.1.7",
            "Modality": "CR",
            "ConversionType": "WSD",
            "PatientAge": "155Y",
        }
        (source / f"stage_2_{name}").parent.mkdir(parents=True, exist_ok=True)
        write_dicom(source / f"stage_2_{name}.dcm", chest(number), PatientID=name[-4:], **tags)
    write(
        source / "stage_2_train_labels.csv",
        "patientId,x,y,width,height,Target",
        "aa-1,,,,,0",
        "bb-2,1,2,3,4,1",
        "bb-2,5,6,7,8,1",
    )
    study = new_study()
    add_images(study, source)
    assert list(usable(study, "label", "patient", "age").values()) == [(0, "aa-1", ""), (1, "bb-2", "")]
    assert manifest_of(study).loc["stage_2_test_images/cc-3.dcm", "status"] == "pending"


def test_nih(new_study, source):
    findings = ["Effusion|Pneumonia", "No Finding", "Mass"]
    for number in range(3):
        draw(source / f"images_00{number}/images/0000000{number}_000.png", number)
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Sex,View Position"
    write(
        source / "Data_Entry_2017_v2020.csv",
        header,
        *(f"0000000{n}_000.png,{text},0,{n},57,F,AP" for n, text in enumerate(findings)),
    )
    study = new_study()
    add_images(study, source)
    assert list(usable(study, "label", "patient", "sex", "age").values()) == [
        (1, "0", "F", "57"),
        (0, "1", "F", "57"),
        (0, "2", "F", "57"),
    ]
    kinds = manifest_of(study).query("status == 'usable'")["kinds"]
    assert list(kinds) == ["effusion|pneumonia", "no finding", "mass|any other finding"]


def test_chexpert(new_study, source):
    rows = [
        ("frontal", "Frontal,AP,,1.0"),
        ("frontal", "Frontal,PA,,0.0"),
        ("frontal", "Frontal,AP,,-1.0"),
        ("frontal", "Frontal,AP,1.0,"),
        ("lateral", "Lateral,,,1.0"),
    ]
    paths = [f"train/patient0000{number}/study1/view1_{view}.jpg" for number, (view, _) in enumerate(rows)]
    for number, path in enumerate(paths):
        draw(source / path, number)
    lines = [f"CheXpert-v1.0-small/{path},Female,68,{row}" for path, (_, row) in zip(paths, rows, strict=True)]
    header = "Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Pneumonia"
    write(source / "train.csv", header, *lines)
    write(source / "valid.csv", header, lines[0].replace("train", "valid").replace("00000", "00009"))
    study = new_study()
    add_images(study, source)
    assert list(usable(study, "label", "patient", "view").values()) == [
        (1, "patient00000", "AP"),
        (0, "patient00001", "PA"),
        (0, "patient00003", "AP"),
    ]


def test_chexperts_full_download_in_its_batch_folders(new_study, source):
    first, header = source / "CheXpert-v1.0 batch 1 (validate & csv)", "Path,Frontal/Lateral,AP/PA,Pneumonia"
    for number, folder in enumerate([first / "valid", source / "CheXpert-v1.0 batch 2 (train 1)"]):
        draw(folder / f"patient{number}/study1/view1_frontal.jpg", number)
        split = "train" if number else "valid"
        row = f"CheXpert-v1.0/{split}/patient{number}/study1/view1_frontal.jpg,Frontal,PA,{number}.0"
        write(first / f"{split}.csv", header, row)
    add_images(study := new_study(), source)
    assert list(usable(study, "label", "patient", "given_split").values()) == [
        (0, "patient0", "val"),
        (1, "patient1", "train"),
    ]


def test_vindr_with_a_row_for_each_finding_and_reader(new_study, source):
    rows = [
        "a,Pneumonia,R1",
        "a,Pneumonia,R2",
        "a,Nodule/Mass,R2",
        "a,Something new,R2",
        "b,No finding,R1",
        "b,No finding,R2",
    ]
    for number, name in enumerate("abc"):
        draw(source / f"train/{name}.png", number)
    write(source / "train.csv", "image_id,class_name,rad_id", *rows, "c,No finding,R1", "c,Pneumonia,R2")
    add_images(study := new_study(), source)
    assert list(manifest_of(study).loc[[f"train/{name}.png" for name in "abc"], "label"]) == [1, 0, -1]


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        (["Pneumonia/Normal/a.png", "Pneumonia/Pneumonia/b.png", "Pneumonia/Effusion/c.png"], [0, 1, 0]),
        (["north/normal/p1/a.png", "south/PNEUMONIA/p2/b.png"], [0, 1]),
        (["PNEUMONIA/a.png", "PNEUMONIA/b.png"], [1, 1]),
        (["0/a.png", "1/b.png"], [0, 1]),
        (["1/a.png", "2/b.png", "0/c.png"], [-1, -1, -1]),
        (["a.png", "normal/b.png"], [-1, 0]),
        (["normal/todo/a.png", "normal/b.png", "pneumonia/c.png"], [-1, 0, 1]),
        (["CellData/OCT/train/NORMAL/a.png", "CellData/chest_xray/train/NORMAL/b.png"], [-1, 0]),
    ],
)
def test_which_folder_names_the_class(new_study, source, paths, labels):
    for number, path in enumerate(paths):
        draw(source / path, number)
    study = new_study()
    add_images(study, source)
    assert list(manifest_of(study).loc[paths, "label"]) == labels


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_a_batch_adds_once_however_it_is_packed_and_names_may_repeat(new_study, source, tmp_path, kind):
    study = new_study()
    draw_classes(source / "set", range(4))
    add_images(study, tmp_path / shutil.make_archive(tmp_path / "packed", kind, source))
    version = data_version(study)
    assert add_images(study, source / "set").known == 4
    assert data_version(study) == version

    draw(source / "set/NORMAL/p0.png", 50)
    assert len(add_images(study, source / "set").added) == 1
    assert manifest_of(study)["picture"].nunique() == 5


def zipped(path, *members):
    with zipfile.ZipFile(path, "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, number in members:
            archive.write(draw(path.with_name("member.png"), number), name)
    return path


def test_a_zip_made_with_backslashes_has_its_folders(new_study, tmp_path):
    members = [(r"train\NORMAL\a.png", 0), (r"test\PNEUMONIA\b.png", 1), (r"test\PNEUMONIA\b.png", 1)]
    add_images(study := new_study(), zipped(tmp_path / "set.zip", *members))
    assert usable(study, "label", "given_split") == {
        "test/PNEUMONIA/b.png": (1, "test"),
        "train/NORMAL/a.png": (0, "train"),
    }


def test_two_members_of_one_name_are_refused(new_study, tmp_path):
    with pytest.raises(CxrError, match=r"two different members named NORMAL/a\.png"):
        add_images(new_study(), zipped(tmp_path / "set.zip", ("NORMAL/a.png", 0), ("NORMAL/a.png", 1)))


def test_a_tar_unpacks_inside_its_folder_even_on_a_python_without_filters(tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    picture, link = draw(tmp_path / "a.png", 0), tmp_path / "link.png"
    link.symlink_to("a.png")
    with tarfile.open(tmp_path / "set.tar", "w") as tar:
        for path, name in [(picture, "set/a.png"), (link, "set/b.png"), (picture, "../c.png")]:
            tar.add(path, name)
    (folder := tmp_path / "out").mkdir()
    unpack(tmp_path / "set.tar", folder)
    assert [(folder / name).read_bytes() for name in ("set/a.png", "set/b.png", "c.png")] == 3 * [picture.read_bytes()]
    with tarfile.open(tmp_path / "set.tar", "w") as tar:
        tar.add(link, "b.png")
    with pytest.raises(CxrError, match="a link to a file that the archive lacks"):
        unpack(tmp_path / "set.tar", folder)


def test_bad_sources_are_refused_and_change_nothing(new_study, source, tmp_path):
    study = new_study()
    add_images(study, draw_classes(source, range(2)))
    before = snapshot(study.root / "data")
    save_phantom(chest(9), tmp_path / "phantoms/normal/a.png")
    archive = tmp_path / shutil.make_archive(tmp_path / "cut", "gztar", source)
    archive.write_bytes(archive.read_bytes()[:9000])
    for path, table, message in [
        (tmp_path / "nowhere", None, "does not exist"),
        (write(tmp_path / "notes/a.txt", "text").parent, None, "None of the 1 files"),
        (archive, None, "whole zip or tar"),
        (study.root, None, "the study's own"),
        (tmp_path / "phantoms", None, "never share a study"),
        (source, write(tmp_path / "a.csv", "file,label", "other.png,normal"), "No row of a.csv matches"),
        (
            source,
            write(tmp_path / "b.csv", "file,label", "p0.png,normal", "p0.png,pneumonia"),
            "lines 2 and 3",
        ),
        (source, write(tmp_path / "c.csv", "file,label", "p0.png,pneumonia"), "cxr data labels"),
    ]:
        with pytest.raises(CxrError, match=message):
            add_images(study, path, table)
    assert snapshot(study.root / "data") == before

    shutil.rmtree(study.raw)
    with pytest.raises(CxrError, match="dvc pull"):
        add_images(study, source)


def test_split_folders_added_one_by_one_are_kept(new_study, source):
    study = new_study()
    add_images(study, draw_classes(source / "train", range(2)))
    add_images(study, draw_classes(source / "test", range(2, 4)))
    assert list(manifest_of(study)["given_split"]) == ["train", "train", "test", "test"]


def test_a_set_named_after_the_disease_is_not_all_positive(new_study, source):
    draw(source / "pneumonia/images/a.png", 0)
    write(source / "pneumonia/labels.csv", "file,label", "a.png,normal")
    with pytest.raises(CxrError, match=r"labels\.csv lies beside them"):
        add_images(new_study(), source)


def test_copies_that_a_table_tells_apart_both_reach_the_audit(new_study, source):
    for folder in "AB":
        draw(source / folder / "img.png", 0)
    study = new_study()
    for _ in range(2):
        add_images(study, source, write(source / "t.csv", "file,label,patient", "A/img.png,1,a", "B/img.png,0,b"))
    assert usable(study, "label", "patient") == {"A/img.png": (1, "a"), "B/img.png": (0, "b")}


def test_a_copy_in_another_patients_folder_reaches_the_audit(new_study, source):
    study = new_study("pneumonia", r"data.patient_pattern=/(p\d)/")
    for patient in ("p1", "p2"):
        draw(source / "NORMAL" / patient / "a.png", 0)
    draw(source / "PNEUMONIA/p3/a.png", 1)
    add_images(study, source)
    assert list(manifest_of(study).query("status == 'usable'")["patient"]) == ["p1", "p2", "p3"]


def test_file_names_that_are_not_utf8_stay_apart(new_study, source):
    for number, name in enumerate([b"\xe0\xe1.png", b"\xe2\xe3.png"]):
        draw(source / "NORMAL" / os.fsdecode(name), number)
    add_images(study := new_study(), source)
    assert manifest_of(study)["status"].to_dict() == {"NORMAL/%E0%E1.png": "usable", "NORMAL/%E2%E3.png": "usable"}


def test_fetch_checks_what_it_downloads(new_study, source, tmp_path, monkeypatch):
    archive = tmp_path / shutil.make_archive(tmp_path / "served/set", "zip", draw_classes(source, range(4)))
    server = http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=archive.parent)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, study = f"http://127.0.0.1:{server.server_port}/set.zip", new_study()
    try:
        for address, message in [(url, "published checksum"), (url + "x", "download failed: 404")]:
            with pytest.raises(CxrError, match=message), fetch.downloaded(study, "kermany", address):
                pass
        monkeypatch.setitem(
            fetch.PUBLIC_SETS,
            "kermany",
            fetch.PublicSet(url, hashlib.sha256(archive.read_bytes()).hexdigest(), "test"),
        )
        with fetch.downloaded(study, "kermany") as download:
            assert len(add_images(study, download).added) == 4
    finally:
        server.shutdown()
    assert not list(study.local.glob("download-*"))


def test_the_real_cohen_set(new_study, real_data):
    study = new_study("covid")
    add_images(study, real_data / "cohen-covid", real_data / "cohen-covid/metadata.csv")
    images = manifest_of(study).query("status == 'usable'")
    assert (len(images), images["patient"].nunique(), images["label"].sum()) == (268, 156, 194)


def test_the_real_kermany_set(new_study, real_data):
    study = new_study()
    add_images(study, real_data / "kermany")
    run_stages(study, "ingest", "validate", "split")
    splits, audit = output(study, "splits.csv"), read_json(study.outputs / "audit.json")
    assert set(splits.index[splits["split"] == "test"]) == {
        path for path in manifest_of(study).index if path.startswith("test/")
    }
    assert (splits["split"] == "test").sum() == 624
    assert splits.groupby("patient")["split"].nunique().max() == 1
    assert (audit["duplicate_sets"], audit["near_duplicate_pairs"]) == (30, 0)
    assert audit["shortcuts"]["border"] == pytest.approx(0.93, abs=0.01)
