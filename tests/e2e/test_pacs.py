"""Results as DICOM, checked by dciodvfy and filed by a real Orthanc, where those are installed."""

import io
import json
import shutil
import socket
import subprocess
from contextlib import suppress

import httpx
import pandas as pd
import pydicom
import pytest
from dicom_files import write_dicom, write_dose_report
from processes import running
from studies import chest, command, draw, manifest_of, served

import cxr
from cxr.intake.changes import add_images
from cxr.model.examinations import with_examination_calls
from cxr.model.result_files import write_results
from cxr.study import artifacts

PATIENTS = {"1.2.3.1": ("Müller^Zoë", "007"), "1.2.3.2": ("山田^太郎", "008")}


@pytest.fixture(scope="module")
def results(ward, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pacs")
    for number, (exam, (name, patient)) in enumerate(PATIENTS.items()):
        tags = {"StudyInstanceUID": exam, "PatientName": name, "PatientID": patient, "AccessionNumber": f"A{number}"}
        tags |= {
            "SpecificCharacterSet": "ISO_IR 192" if number else "ISO_IR 100",
            "StudyID": "1",
            "StudyTime": "1200",
            "PatientSex": "F" * number,
        }
        write_dicom(folder / f"export/{number}/frontal.dcm", chest(200 + number), **tags)
        write_dicom(folder / f"export/{number}/side.dcm", chest(300 + number), ViewPosition="LL", **tags)
        write_dose_report(folder / f"export/{number}/dose.dcm", **tags)
    write_dicom(folder / "export/knee.dcm", chest(500), BodyPartExamined="KNEE")
    draw(folder / "export/plain.png", 400)
    run = command(ward.root, "cxr", "predict", folder / "export", "--dicom", folder / "results")
    assert "2 examinations reported" in run.stderr and "1 without a DICOM result" in run.stderr
    return folder, pd.read_csv(io.StringIO(run.stdout), keep_default_na=False)


def test_each_file_has_its_examination_and_each_result_says_what_it_is(results, ward):
    folder, scores = results
    assert list(scores)[:5] == ["path", "probability", "prediction", "status", "version"]
    objects = [pydicom.dcmread(file) for file in (folder / "results").iterdir()]
    assert sorted(own.Modality for own in objects) == ["OT", "OT", "SR", "SR"]
    for own in objects:
        rows = scores[scores["study_uid"] == own.StudyInstanceUID]
        (scored,) = rows.query("status == 'ok'").itertuples()
        assert set(rows["exam_prediction"]) == {scored.prediction} and len(rows) == 3
        assert (own.PatientName, own.PatientID, own.AccessionNumber) == (*PATIENTS[scored.study_uid], scored.accession)
        assert "AI" in own.SeriesDescription and "not for diagnosis" in own.SeriesDescription
        if own.Modality == "SR":
            values = [element.value for element in own.iterall() if element.keyword in ("NumericValue", "TextValue")]
            assert pytest.approx(float(scored.probability), abs=1e-6) in values and "1" in values


def test_results_are_never_taken_back_whatever_their_name(results, ward, new_study, tmp_path):
    returned = shutil.copytree(results[0] / "export", tmp_path / "returned")
    for number, file in enumerate((results[0] / "results").iterdir()):
        shutil.copyfile(file, returned / f"IM{number}")
    scores = cxr.load_model(artifacts.MODEL.at(ward)).predict(returned)
    assert set(scores[scores["path"].str.contains("/IM")]["status"].str.contains("cxr predict")) == {True}
    add_images(study := new_study("pneumonia", "data.keep_secondary_captures=true"), returned)
    assert set(manifest_of(study).filter(like="IM", axis=0)["status"]) == {"skipped"}


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
def test_dciodvfy_finds_no_error(results):
    for file in (results[0] / "results").iterdir():
        said = subprocess.run(["dciodvfy", file], capture_output=True, errors="replace").stderr
        assert ("ComprehensiveSR" in said or "SCImage" in said) and "Error" not in said, said


@pytest.mark.skipif(not shutil.which("Orthanc"), reason="Orthanc is not installed")
def test_orthanc_files_them_under_the_right_patient_and_examination(results, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"HttpPort": port, "DicomServerEnabled": False, "RemoteAccessAllowed": False, "DefaultEncoding": "Utf8"}
    (tmp_path / "orthanc.json").write_text(json.dumps(settings | {"StorageDirectory": str(tmp_path / "store")}))
    with (
        running(tmp_path, "Orthanc", "orthanc.json") as orthanc,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as pacs,
    ):

        def answers():
            with suppress(httpx.TransportError):
                return pacs.get("/system").is_success

        orthanc.until(answers)
        for file in [*results[0].glob("export/*/frontal.dcm"), *2 * list(results[0].glob("results/*"))]:
            pacs.post("/instances", content=file.read_bytes()).raise_for_status()
        filed = {
            exam["MainDicomTags"]["StudyInstanceUID"]: (
                exam["PatientMainDicomTags"]["PatientName"],
                exam["PatientMainDicomTags"]["PatientID"],
                len(exam["Series"]),
            )
            for exam in pacs.get("/studies?expand").json()
        }
        assert filed == {exam: (*patient, 3) for exam, patient in PATIENTS.items()}
        assert (len(pacs.get("/patients").json()), len(pacs.get("/instances").json())) == (2, 6)


def test_odd_tags_cost_no_report_and_a_corrected_one_is_a_new_object(ward, tmp_path):
    model, file = cxr.load_model(artifacts.MODEL.at(ward)), tmp_path / "a.dcm"
    makers_own = "1.2.392.200036.9125.1.1.2"
    whole = write_dicom(file, chest(0), SOPClassUID=makers_own, PatientID="A\\B", PatientSex="W").read_bytes()
    for content in (whole[:-999], whole, whole):
        file.write_bytes(content)
        outcomes = write_results(model, [str(file)], model.predict(file), None, tmp_path / "results")
        assert list(outcomes) == ["examinations reported as DICOM"]
    reports = list(map(pydicom.dcmread, tmp_path.glob("results/SR*")))
    assert len(reports) == 2
    assert {own.value for own in reports[0].iterall() if own.keyword == "ReferencedSOPClassUID"} == {makers_own}


def test_an_examination_is_negative_only_if_every_frontal_was_scored():
    kinds = {
        "+": ("tb", "ok", True),
        "-": ("not tb", "ok", True),
        "?": ("", "refused", True),
        "L": ("", "refused", False),
    }
    exams = {"-+?": "tb", "?-": "", "L-": "not tb", "L": "", "--": "not tb"}
    rows = [(exam, "", *kinds[image]) for exam in exams for image in exam]
    scores = pd.DataFrame(rows, columns=["study_uid", "accession", "prediction", "status", "counts"])
    calls = with_examination_calls(scores.assign(patient=""), {"tb"})
    assert list(calls["exam_prediction"]) == list(calls["study_uid"].map(exams))
    apart = with_examination_calls(scores.assign(patient=scores.index), {"tb"})
    assert list(apart["exam_prediction"]) == list(scores["prediction"])


@pytest.mark.long
def test_curl_sends_a_body_or_a_form(results, ward):
    folder, scores = results
    files = [folder / "export/0/frontal.dcm", folder / "export/plain.png"]
    expected = [float(scores.set_index("path").loc[str(file), "probability"]) for file in files]
    with served(ward, "--max-megabytes", 1) as post:

        def curl(*words):
            return json.loads(command(folder, "curl", "--silent", "--noproxy", "*", post.args[0], *words).stdout)

        for kind in ([], ["-H", "Content-Type: application/dicom"], ["-H", "Content-Type:"]):
            (answer,) = curl("--data-binary", f"@{files[0]}", *kind)["predictions"]
            assert (answer["probability"], answer["accession"]) == (pytest.approx(expected[0]), "A0")
        answers = curl("-F", f"file=@{files[0]}", "-F", f"other=@{files[1]}", "-F", "note=text")["predictions"]
        assert [own["probability"] for own in answers] == pytest.approx(expected)
        assert curl("--data-binary", str(files[0]))["predictions"][0]["probability"] is None
        assert curl("-F", "note=text")["error_code"] == "BAD_REQUEST"
        assert post(content=bytes(2 * 10**6), headers={"Content-Type": "image/png"}).status_code == 413
