"""One person is one patient, and two are two."""

import pytest
from dicom_files import write_dicom
from studies import chest, draw, manifest_of, write

from cxr.cohort.records import Records
from cxr.cohort.selection import select
from cxr.errors import CxrError
from cxr.files import read_csv, write_csv, write_json
from cxr.intake.changes import add_images
from cxr.intake.withdrawal.remove import remove_patient
from cxr.journal.splits import open_ledger


@pytest.fixture
def add(new_study, tmp_path):
    study, numbers = new_study(), iter(range(100))

    def add(*patients):
        folder = tmp_path / f"batch-{next(numbers)}"
        rows = [f'{draw(folder / f"{n}.png", next(numbers)).name},normal,"{id}"' for n, id in enumerate(patients)]
        return add_images(study, folder, write(folder / "labels.csv", "file,label,patient", *rows))

    return add


def test_an_id_that_a_spreadsheet_changed_stops_the_import(add):
    add("04-17", "00712", "1234", "12.10", "10-11-12", "1234567890123456", "943 476 5919", "123456789012")
    changed = [
        *("17-Apr", "Apr-17", "17. Apr", "17-avr.", "4/17/2027", "17.04.2027", "2027-04-17 00:00:00", "10/11/12"),
        *("712", "712.00", "1,234", "1.234", "1 234", "1'234", "1,234.00", "12.1", "12:30:00"),
        *("1234567890123450", "9876543210987650", "1.23457E+15", "1,2E15", "12345…"),
        *("9434765919", "'123456789012", "123457000000", "4/17", "1234.000"),
        *("#REF!", "#BEZUG!", "#NAME?", "#DIV/0!", "Err:502", "####", '""'),
    ]
    for identifier in changed:
        with pytest.raises(CxrError, match=r"line 2: the (id|patient)"):
            add(identifier)


def test_ids_that_only_look_odd_are_kept(add):
    sound = ["04-17", "1.234", "12E3", "MAR-1234", "MRN 12", "#123", "2024-00017", "120380-1234", "1234567890123450"]
    sound.append("1234567890123466")
    assert sorted(add(*sound).added["patient"]) == sorted(sound)


@pytest.fixture
def examine(new_study, tmp_path):
    study, numbers = new_study(), iter(range(100))

    def examine(*issuers, **tags):
        folder = tmp_path / f"export-{next(numbers)}"
        for issuer in issuers:
            number = next(numbers)
            path = folder / "normal" / f"{number}.dcm"
            write_dicom(path, chest(number), PatientID="1001", IssuerOfPatientID=issuer, **tags)
        return add_images(study, folder)

    return study, examine


def patients_and_groups(study):
    images = select(manifest_of(study), [], open_ledger(study)).images
    return list(images["patient"]), images["group"].nunique()


def test_two_hospitals_patient_1001_are_two_and_are_withdrawn_apart(examine):
    study, examine = examine
    examine("North", None)
    assert patients_and_groups(study) == (["1001", "1001"], 1)
    assert remove_patient(study, "1001", "consent withdrawn").images == 2
    assert (examine("NORTH", None, "South").withdrawn, examine("West").withdrawn) == (2, 0)
    assert patients_and_groups(study) == (["1001@South", "1001@West"], 2)

    with pytest.raises(CxrError, match=r"nothing was removed\. Name '1001@South' or '1001@West'"):
        remove_patient(study, "1001", "consent withdrawn")
    withdrawal = remove_patient(study, "1001@south", "consent withdrawn")
    assert (withdrawal.images, withdrawal.similar_ids) == (1, ["1001@West"])
    assert manifest_of(study)[["patient", "status"]].to_numpy().tolist() == [["1001@West", "usable"]]


def test_a_namesake_of_the_other_sex_who_states_no_issuer_is_not_withdrawn_too(examine):
    study, examine = examine
    examine("North", PatientSex="M")
    examine(None, PatientSex="F")
    withdrawal = remove_patient(study, "1001", "consent withdrawn")
    assert (withdrawal.images, withdrawal.similar_ids, list(manifest_of(study)["sex"])) == (1, ["1001"], ["F"])
    assert remove_patient(study, "1001", "consent withdrawn").images == 1


def test_whoever_could_be_one_person_shares_a_split(examine):
    study, examine = examine
    examine("North", "North (new PACS)", PatientSex="F", PatientAge="050Y")
    examine("South", PatientSex="F", PatientAge="071Y")
    assert patients_and_groups(study) == (["1001@North", "1001@North (new PACS)", "1001@South"], 2)
    examine(None)
    names, groups = patients_and_groups(study)
    assert (names[-1], groups) == ("1001@?", 1)


def test_records_of_format_1_gain_their_issuers_and_todays_reading_of_the_headers(examine):
    study, examine = examine
    examine("North", "South", BodyPartExamined="PECHO")
    catalog = read_csv(study.raw / "catalog.csv").assign(unsuitable="it shows a body part other than the chest")
    write_csv(study.raw / "catalog.csv", catalog.drop(columns="issuer"))
    write_json(study.raw / "records.json", {"format": 1})
    assert Records.read(study.raw).issuers == {"north", "south"}
    assert list(manifest_of(study)["status"]) == ["usable", "usable"]
