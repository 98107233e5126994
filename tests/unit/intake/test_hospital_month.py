"""A PACS export, its worksheet, a correction and a withdrawal."""

import getpass

import pytest
from dicom_files import write_dicom, write_dose_report
from studies import chest, command, draw, draw_classes, manifest_of, reopened, run_stages, write

from cxr.cohort.records import Records
from cxr.errors import CxrError
from cxr.files import file_digest
from cxr.imaging import pixel_store
from cxr.imaging.pixel_store import PixelStore
from cxr.intake.changes import add_images, correct_labels
from cxr.intake.withdrawal.remove import remove_patient

HEADER = "Accession Number;Patient ID;Diagnosis;Name"
SCREEN = {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.7", "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}


@pytest.fixture
def export(source):
    def image(exam, name, number, **tags):
        (source / f"DICOM/{exam}").mkdir(parents=True, exist_ok=True)
        tags = {
            "PatientID": f"00{exam}",
            "AccessionNumber": f"0{exam}00",
            "StudyInstanceUID": f"1.2.{exam}",
            **tags,
        }
        write_dicom(source / f"DICOM/{exam}/{name}", chest(number), **tags)

    image(
        1,
        "IM000001",
        0,
        PatientSex="F",
        PatientBirthDate="19640315",
        InstitutionName="North",
        Manufacturer="Acme",
    )
    image(1, "IM000002", 1, ViewPosition="AP")
    image(1, "IM000003", 2, ViewPosition="LL")
    image(1, "IM000004", 3, **SCREEN)
    image(2, "IM000001", 4)
    image(2, "IM000002", 5, BodyPartExamined="HAND")
    image(3, "IM000001", 6)
    write_dose_report(source / "DICOM/1/SR000001", PatientID="001")
    write_dose_report(source / "DICOMDIR", SOPClassUID="1.2.840.10008.1.3.10", Modality=None)
    return source


@pytest.fixture
def sheet(tmp_path):
    return lambda *rows, header=HEADER: write(tmp_path / "sheet.csv", header, *rows)


@pytest.fixture
def study(new_study, export, sheet):
    study = new_study()
    result = add_images(study, export, sheet("0100;001;Pneumonia;Spare Name", "0200;002;normal;", "0900;009;normal;"))
    assert (result.without_row, result.without_image) == (["DICOM/3/IM000001"], ["line 4: 0900"])
    return study


def test_an_export_joins_to_its_worksheet(study):
    manifest = manifest_of(study)
    assert manifest["status"].to_dict() == {
        "0900": "unmatched",
        "DICOM/1/IM000001": "usable",
        "DICOM/1/IM000002": "usable",
        "DICOM/1/IM000003": "unsuitable",
        "DICOM/1/IM000004": "unsuitable",
        "DICOM/1/SR000001": "skipped",
        "DICOM/2/IM000001": "usable",
        "DICOM/2/IM000002": "unsuitable",
        "DICOM/3/IM000001": "pending",
        "DICOMDIR": "skipped",
    }
    facts = manifest.loc[
        "DICOM/1/IM000001", ["label", "patient", "exam", "date", "sex", "age", "view", "site", "scanner"]
    ]
    assert list(facts) == [1, "001", "1.2.1", "2024-03-15", "F", "60", "PA", "North", "Acme"]
    tables = "".join(path.read_text() for path in study.root.rglob("*.csv"))
    assert not any(secret in tables for secret in ("Spare Name", "Invented", "19640315", "1964-03"))
    assert (
        manifest_of(reopened(study, "data.keep_secondary_captures=true")).loc["DICOM/1/IM000004", "status"] == "usable"
    )


def test_joining_by_uid(new_study, export, sheet):
    study = new_study()
    add_images(study, export, sheet("1.2.2;pneumonia", header="StudyInstanceUID;Label"))
    assert list(manifest_of(study).query("status == 'usable'").index) == ["DICOM/2/IM000001"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("100;001;normal;", "'100' looks like '0100' after a spreadsheet dropped"),
        ("0100;1;normal;", "'1' looks like '001'"),
        ("1,00E+11;001;normal;", "took it for a number"),
        ("0100;002;normal;", "the patient is '002', but the DICOM file DICOM/1/IM000001 says '001'"),
    ],
)
def test_a_mangled_or_contradicting_id_stops_the_import(new_study, export, sheet, row, message):
    study = new_study()
    with pytest.raises(CxrError, match=f"line 3: .*{message}"):
        add_images(study, export, sheet("0200;002;normal;", row))
    assert not study.raw.exists()


def test_a_correction_supersedes_its_rows_and_no_others(study, sheet):
    table = sheet("0200;002;pneumonia;", "0300;003;normal;")
    expected = [
        ["DICOM/2/IM000001", "normal", "pneumonia"],
        ["DICOM/2/IM000002", "normal", "pneumonia"],
        ["DICOM/3/IM000001", "", "normal"],
    ]
    for dry_run in (True, False):
        changes = correct_labels(study, table, dry_run, by="Second reader", reason="Confirmed by CT").changes.query(
            "field == 'label'"
        )
        assert [
            [path.split("/", 3)[-1], *rest] for path, *rest in changes[["path", "before", "after"]].to_numpy()
        ] == expected
    assert correct_labels(study, table).changes.empty
    assert list(manifest_of(study).loc[[f"DICOM/{exam}/IM000001" for exam in (1, 2, 3)], "label"]) == [
        1,
        1,
        0,
    ]
    history = Records.read(study.raw).labels.query("path.str.endswith('2/IM000001')")
    assert list(history["label"]) == ["normal", "pneumonia"]
    assert history[["by", "reason"]].to_numpy().tolist() == [["", ""], ["Second reader", "Confirmed by CT"]]
    assert set(history["account"]) == {getpass.getuser()}
    assert history["recorded"].str.match(r"\d{4}-\d\d-\d\dT").all()


def test_a_correction_keeps_the_patient_and_must_say_which_file(new_study, source, sheet):
    study = new_study()
    for number in (0, 1):
        draw(source / "a.png", number)
        add_images(study, source, sheet(f"a.png;normal;00{number}", header="file;label;patient"))
    with pytest.raises(CxrError, match=r"could be .*batch-0001/a.png or .*batch-0002/a.png"):
        correct_labels(study, sheet("a.png;pneumonia", header="file;label"))
    correct_labels(study, sheet("batch-0002/a.png;pneumonia", header="file;label"))
    assert manifest_of(study)[["label", "patient"]].to_numpy().tolist() == [[0, "000"], [1, "001"]]


def test_a_withdrawn_patient_is_gone_for_good(new_study, source, tmp_path, sheet):
    study = new_study("pneumonia", r"data.patient_pattern=^(\w+)")
    secret = draw(draw_classes(source, range(24)) / "NORMAL/Zebedee-1.png", 100)
    add_images(study, source)
    command(study.root, "dvc", "remote", "add", "vault", tmp_path / "vault")
    command(study.root, "dvc", "repro", "split")
    (picture,) = PixelStore(study.pixel_cache).decode({file_digest(secret): secret}).values()
    pixels, rows = PixelStore(study.pixel_cache).load([file_digest(secret)], [secret])
    traces = [b"Zebedee", secret.read_bytes(), pixels[rows[0]].tobytes(), picture.picture.encode()]

    def holders():
        files = [path for path in study.root.rglob("*") if path.is_file()]
        return [path for path in files if any(trace in path.read_bytes() for trace in traces)]

    assert len(holders()) > 5
    withdrawal = remove_patient(study, "zebedee", "consent withdrawn")
    assert (withdrawal.images, withdrawal.remotes) == (1, {"vault": str(tmp_path / "vault")})
    assert holders() == []

    draw(source / "NORMAL/Zebedee-2.png", 101)
    draw(source / "NORMAL/p99.bmp", 100)
    result = add_images(study, source)
    assert (len(result.added), result.withdrawn) == (0, 3)
    assert holders() == []
    run_stages(study, "ingest", "validate", "split")
    assert len(manifest_of(study)) == 24
    assert remove_patient(study, "Zebedee", "again").was_withdrawn
    with pytest.raises(CxrError, match="no patient 'Zebedy'"):
        remove_patient(study, "Zebedy", "a slip")


def test_an_overlapping_export_and_a_running_worksheet(study, export, sheet, tmp_path):
    april = tmp_path / "april"
    april.mkdir()
    (april / "IM000007").write_bytes((export / "DICOM/2/IM000001").read_bytes())
    write_dicom(april / "IM000001", chest(9), PatientID="ANONYMOUS", AccessionNumber="0900")
    rows = ["0100;001;Pneumonia;", "0200;002;normal;", "0300;003;normal;", "0900;009;normal;"]
    result = add_images(study, april, sheet(*rows))
    assert (list(result.added["patient"]), result.known, result.newly_labelled) == (["009"], 1, 1)
    assert not {"pending", "unmatched"} & set(manifest_of(study)["status"])


def test_a_withdrawal_takes_reports_and_unmatched_rows_too(study):
    command(study.root, "dvc", "repro", "ingest")
    for patient in ("001", "009"):
        remove_patient(study, patient, "consent withdrawn")
    files = [path for path in study.root.rglob("*") if path.is_file() and ".git" not in path.parts]
    assert [
        path for path in files if any(trace in path.read_bytes() for trace in (b"SR000001", b",0900,", b"\n0900,"))
    ] == []


def test_a_withdrawn_id_that_comes_to_light_later_is_not_used(new_study, source, sheet, tmp_path):
    study, header = new_study("pneumonia", "data.external_shares_patient_ids=false"), "file;label;patient"
    add_images(study, draw(source / "a.png", 0).parent, sheet("a.png;normal;712", header=header))
    add_images(study, draw(tmp_path / "far/x.png", 1).parent, sheet("x.png;normal;712", header=header), "far")
    add_images(study, draw(tmp_path / "padded/p.png", 3).parent, sheet("p.png;normal;0712", header=header))
    withdrawal = remove_patient(study, "712", "consent withdrawn")
    assert (withdrawal.images, withdrawal.similar_ids) == (1, ["0712"])
    add_images(study, draw(tmp_path / "later/b.png", 2).parent)
    correct_labels(study, sheet("b.png;normal;0712", header=header))
    remove_patient(study, "0712", "the same person")
    add_images(study, draw(tmp_path / "last/c.png", 4).parent)
    correct_labels(study, sheet("c.png;normal;712", header=header))
    assert manifest_of(study)["status"].to_dict() == {"x.png": "usable", "c.png": "withdrawn"}


def test_a_withdrawal_takes_what_names_the_patient_only_in_a_path(new_study, source, tmp_path, sheet):
    study, header = new_study("pneumonia", r"data.patient_pattern=^([a-zA-Z]+)"), "file;label"
    for number, name in enumerate(["Zebedee-1.png", "Other-1.png"]):
        draw(source / name, number)
    add_images(
        study, source, sheet("Zebedee-1.png;normal", "Other-1.png;normal", "Zebedee-2.png;normal", header=header)
    )
    command(study.root, "dvc", "repro", "ingest")
    add_images(study, draw(tmp_path / "late/Zebedee-2.png", 4).parent, sheet("Zebedee-2.png;normal", header=header))
    remove_patient(study, "Zebedee", "consent withdrawn")
    draw(tmp_path / "later/Zebedee-3_mask.png", 2)
    later = draw(tmp_path / "later/Other-2.png", 3).parent
    add_images(study, later, sheet("Other-2.png;normal", "Zebedee-3.png;normal", header=header))
    assert [path for path in study.root.rglob("*") if path.is_file() and b"Zebedee" in path.read_bytes()] == []


def test_erasing_reaches_the_pictures_of_a_decoding_that_was_cut_short(tmp_path, monkeypatch):
    store, files = PixelStore(tmp_path / "cache"), {str(n): draw(tmp_path / f"{n}.png", n) for n in range(2)}
    decode_files = pixel_store.decode_files

    def cut_short(paths, *_):
        yield next(decode_files(paths))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pixel_store, "decode_files", cut_short)
        store.decode(files)
    pixels, rows = store.load(files, files.values())
    assert len(pixels) == 3
    store.keep_only({"1"})
    assert [row for row, picture in enumerate(pixels) if picture.any()] == [rows[1]]


def test_adding_never_gives_an_image_to_another_patient(new_study, source, sheet):
    study, header = new_study(), "file;label;patient"
    add_images(study, draw(source / "a.png", 0).parent, sheet("a.png;normal;P1", header=header))
    with pytest.raises(CxrError, match="to the patient 'P2', but the study has 'P1'"):
        add_images(study, source, sheet("a.png;normal;P2", header=header))
    assert list(manifest_of(study)["patient"]) == ["P1"]
