import datetime

import openpyxl
import pytest

from cxr.config import Columns, DataSettings, TaskSettings
from cxr.data import attributes
from cxr.data.classes import Classes
from cxr.data.label_table import read_label_table
from cxr.errors import CxrError

CLASSES = Classes(TaskSettings(name="t", positive=["pneumonia", "1"], negative=["normal", "0"]))
CLEAN = (
    "file,label,patient_id,age,date,comment\na.png,pneumonia,007,4.5,2024-01-31,seen\nb.png,normal,012,70,2024-02-01,\n"
)
ROWS = [["a.png", "pneumonia", "007", "4.5", "2024-01-31"], ["b.png", "normal", "012", "70", "2024-02-01"]]


def read(tmp_path, text, name="labels.csv", **settings):
    path = tmp_path / name
    if text is not None:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    rows = read_label_table(path, DataSettings(**settings), CLASSES).rows
    return rows[["key", "label", "patient", "age", "date"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("4.5", "4,5"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("file,label,patient_id", "File Name,LABEL,Patient ID"),
        "Chest films, January\nExported 2024-02-02\n\n" + CLEAN,
        CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("007", '"=""007"""').replace("seen", '"seen, twice\nby two"'),
        CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "01/02/2024"),
        CLEAN.replace("2024-01-31", "1/31/24").replace("2024-02-01", "2/1/24"),
        CLEAN.replace("2024-01-31", '"January 31, 2024"').replace("2024-02-01", "20240201"),
        CLEAN.replace("4.5", "054M").replace(",70,", ",070Y,"),
        CLEAN.replace("\nb.png", "\n" + CLEAN.splitlines()[0] + "\nb.png"),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert read(tmp_path, text) == ROWS


def test_a_workbook_with_a_title_numbers_dates_and_a_spare_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("March")
    for row in (["Worksheet"], [], [None, "File", "Label", "MRN", "Age", "Date"]):
        sheet.append(row)
    sheet.append([None, "a.png", 1, "007", 4.5, datetime.datetime(2024, 1, 31, 9)])
    sheet.append([None, "b.png", 0, 123456789012, 155, datetime.date(2024, 2, 1)])
    book.save(tmp_path / "labels.xlsx")
    expected = [["a.png", "1", "007", "4.5", "2024-01-31"], ["b.png", "0", "123456789012", "", "2024-02-01"]]
    assert read(tmp_path, None, "labels.xlsx") == expected

    sheet.merge_cells("D4:D5")
    book.save(tmp_path / "labels.xlsx")
    assert [row[2] for row in read(tmp_path, None, "labels.xlsx")] == ["007", "007"]

    sheet.append([None, "c.png", 0, 1234567890123456789])
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(CxrError, match=r"line 6.*spreadsheet took it for a number"):
        read(tmp_path, None, "labels.xlsx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("007", "1.23457E+11"), r"line 2: the id '1.23457E\+11'"),
        (CLEAN.replace("007", "7.0"), "line 2: the id '7.0'"),
        (CLEAN.replace("2024-01-31", "03/01/2024"), r"line 2.*either way round.*data\.date_format"),
        (CLEAN.replace("seen", "seen, twice"), "line 2: there are more values than headings"),
        (CLEAN.replace("seen", '"seen'), "line 2: a quotation mark is never closed"),
        (CLEAN.replace("comment", "diagnosis"), "'label' or 'diagnosis'"),
        (CLEAN.replace("comment", "Label"), "'label' or 'Label'"),
        (CLEAN.replace("label", "befund"), r"Found: file, befund.*data\.columns\.label"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "no row of headings"),
        (CLEAN.replace("seen", "geprüft").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(CxrError, match=message):
        read(tmp_path, text)


def test_settings_settle_what_is_ambiguous(tmp_path):
    text = CLEAN.replace("label", "Befund").replace("comment", "label").replace("2024-01-31", "03/01/2024")
    rows = read(tmp_path, text, columns=Columns(label="befund"), date_format="%d/%m/%Y")
    assert rows[0] == ["a.png", "pneumonia", "007", "4.5", "2024-01-03"]
    with pytest.raises(CxrError, match=r"no column 'PID', which data\.columns\.patient names"):
        read(tmp_path, CLEAN, columns=Columns(patient="PID"))


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        *[(label, 1) for label in ("COVID-19", " covid 19 ", "COVID-19, ARDS", "Pneumonia/Viral/COVID-19", "1.0")],
        *[(label, 0) for label in ("No_Finding", "Streptococcus", "non-COVID", "No COVID-19", "Effusion|Mass")],
        *[(label, None) for label in ("", "todo", "Unknown", "-1", "-1.0", "N/A", "COVID-19?", "possible COVID", "?")],
        *[
            (label, None)
            for label in ("#N/A", "--", "not reported", "r/o COVID", "COVID ruled out", "COVID-19, negative")
        ],
        ("COVID without effusion", None),
    ],
)
def test_an_undecided_label_is_never_a_negative(label, expected):
    classes = Classes(TaskSettings(name="t", positive=["*covid*", "1"], negative=["no finding", "*"]))
    assert classes.of(label) == expected


def test_a_finding_that_speaks_of_the_disease_is_never_a_negative():
    classes = Classes(TaskSettings(name="t", positive=["covid-19"], negative=["ards", "*"]))
    assert [classes.of(label) for label in ("COVID-19 infection, ARDS", "severe COVID-19", "ARDS")] == [None, None, 0]


def test_a_guessed_column_can_be_switched_off(tmp_path):
    rows = read(tmp_path, CLEAN.replace("2024-01-31", "see note"), columns=Columns(patient=False, date=False))
    assert rows[0] == ["a.png", "pneumonia", "", "4.5", ""]


def test_one_site_has_one_spelling():
    assert attributes.one_spelling(["NORTH.", "South", "North", ""]) == ["North", "South", "North", ""]


@pytest.mark.parametrize("text", ["#N/A", "NaN", "n/a", "?", "--", "Unknown"])
def test_unknown_is_spelt_alike_in_every_column(text):
    assert attributes.patient(text) == attributes.view(text) == attributes.date(text, None, None) == ""


@pytest.mark.parametrize("text", ["31012024", "2024-01-31", "2024-01-31 00:00:00"])
def test_a_stated_date_format_comes_first_and_iso_dates_still_read(text):
    assert attributes.date(text, "%d%m%Y", None) == "2024-01-31"
