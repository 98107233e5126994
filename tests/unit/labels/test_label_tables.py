import datetime
import gzip
import lzma
import tracemalloc

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from cxr.errors import CxrError
from cxr.labels import attributes
from cxr.labels.tables.label_table import read_label_table
from cxr.labels.task import Task
from cxr.settings import Columns, DataSettings, TaskSettings

CLASSES = Task(TaskSettings(name="t", positive=["pneumonia", "1"], negative=["normal", "0"]))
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
        CLEAN.replace("007", "007\u200e"),
        CLEAN.replace("007", '"=""007"""').replace("seen", '"seen, twice\nby two"'),
        CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "01/02/2024"),
        CLEAN.replace("2024-01-31", "1/31/24").replace("2024-02-01", "2/1/24"),
        CLEAN.replace("2024-01-31", '"January 31, 2024"').replace("2024-02-01", "20240201"),
        CLEAN.replace("4.5", "054M").replace(",70,", ",070Y,"),
        CLEAN.replace("\nb.png", "\n" + CLEAN.splitlines()[0] + "\nb.png"),
        CLEAN.replace("seen", "geprüft").encode("cp1252"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("2024-01-31", "45322").replace("2024-02-01", "45323.5"),
        CLEAN.replace("seen", '"').replace("02-01,", '02-01,"'),
        CLEAN.replace("seen", '"').replace("02-01,", '02-01,"well, seen"'),
        CLEAN.replace("seen", '"\nseen, twice\n"'),
        *(
            CLEAN.replace("patient_id", heading)
            for heading in ("Patient MRN", "Hospital number", "Medical Record #", "Pt ID", "NHS No.", "anon_patient_id")
        ),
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
        (CLEAN.replace("seen", '"seen') + 'c.png,normal,013,,,5"\n', "line 2: a quotation mark runs on"),
        (b"PK\3\4\0\0", "neither text nor named as an Excel workbook"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(CxrError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,finding,seen\na.png,Pneumonia,no\na.png,Effusion,yes", "'seen' may say whether the finding"),
        ("file,Pneumonia,Result\na.png,0,positive", "label could be in 'Result' or 'Pneumonia'"),
        ("file,label,notes\na.png,Pneumonia, resolved,\nb.png,normal,", "line 2: there are more values"),
        ('file,notes,label\na.png,"large,x\nb.png,x,Effusion\nc.png,2" nodule,Effusion', "line 2: a quotation mark"),
    ],
)
def test_a_label_that_another_cell_could_turn_round_stops_the_import(tmp_path, text, message):
    with pytest.raises(CxrError, match=message):
        read(tmp_path, text)


def test_text_under_a_workbooks_name_is_read(tmp_path):
    assert read(tmp_path, CLEAN.replace(",", "\t"), "export.xls") == ROWS


def test_a_view_and_an_age_as_exports_write_them():
    assert (attributes.view("AP_ERECT"), attributes.ages(["045M", "038F"])) == ("AP", ["45", "38"])


def test_settings_settle_what_is_ambiguous(tmp_path):
    text = CLEAN.replace("label", "Befund").replace("comment", "label").replace("2024-01-31", "03/01/2024")
    rows = read(tmp_path, text, columns=Columns(label="befund"), date_format="%d/%m/%Y")
    assert rows[0] == ["a.png", "pneumonia", "007", "4.5", "2024-01-03"]
    with pytest.raises(CxrError, match=r"no column 'PID', which data\.columns\.patient names"):
        read(tmp_path, CLEAN, columns=Columns(patient="PID"))


@pytest.mark.parametrize(("name", "pack"), [("labels.csv.gz", gzip.compress), ("labels.tsv.xz", lzma.compress)])
def test_a_packed_table_is_read_and_a_cut_one_is_named(tmp_path, name, pack):
    assert read(tmp_path, pack(CLEAN.encode()), name) == ROWS
    with pytest.raises(CxrError, match="cannot be unpacked"):
        read(tmp_path, pack(CLEAN.encode())[:-20], name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_an_accent_in_a_used_column_comes_out_right(tmp_path, encoding):
    assert read(tmp_path, CLEAN.replace("007", "Zoë 7").encode(encoding))[0][2] == "Zoë 7"


def test_dittos_in_neighbouring_columns_shift_nothing(tmp_path):
    text = 'file,by,note,label\na.png,X,seen,normal\nb.png,",",pneumonia\nc.png,",",normal\n'
    assert [row[:2] for row in read(tmp_path, text)] == [
        ["a.png", "normal"],
        ["b.png", "pneumonia"],
        ["c.png", "normal"],
    ]


def workbook(tmp_path, patient, number_format="General", change=lambda book: None):
    book = openpyxl.Workbook()
    for row in (["File", "Label", "MRN", "Date"], ["a.png", "normal", patient, 45322]):
        book.active.append(row)
    book.active["C2"].number_format = number_format
    change(book)
    book.save(tmp_path / "labels.xlsx")
    return read(tmp_path, None, "labels.xlsx")


@pytest.mark.parametrize(
    ("number_format", "shown"),
    [
        ("00000", "00712"),
        ("00", "712"),
        ('"MRN-"00000', "MRN-00712"),
        (r"00\-000", "00-712"),
        ("#####", "712"),
        ("#,##0.00", "712"),
        ("@", "712"),
    ],
)
def test_a_workbooks_id_is_the_one_that_it_shows(tmp_path, number_format, shown):
    assert workbook(tmp_path, 712, number_format) == [["a.png", "normal", shown, "", "2024-01-31"]]


def test_a_dates_number_counts_from_the_workbooks_own_epoch(tmp_path):
    assert workbook(tmp_path, 1, change=lambda book: setattr(book, "epoch", CALENDAR_MAC_1904))[0][4] == "2028-02-01"


@pytest.mark.parametrize("patient", ["#REF!", "#VALUE!", datetime.date(2024, 4, 17), datetime.time(12, 30)])
def test_a_workbooks_id_that_became_something_else_is_refused(tmp_path, patient):
    with pytest.raises(CxrError, match=r"line 2: the id .* looks as if a spreadsheet"):
        workbook(tmp_path, patient, "General" if isinstance(patient, str) else "d-mmm h:mm")


def test_a_stray_cell_in_the_last_corner_costs_nothing(tmp_path):
    tracemalloc.start()
    rows = workbook(tmp_path, 712, change=lambda book: book.active.cell(1_048_576, 16_384, "x"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(rows), peak < 50e6) == (1, True)


@pytest.mark.parametrize(
    ("column", "years"),
    [
        (["45 M", "38 F", "7M", "61 W"], ["45", "38", "7", "61"]),
        (["45 M", "60"], ["", "60"]),
        (["18 M", "3 Y", "45 M"], ["1.5", "3", ""]),
        (["45 male", "6 months", "2y 6m", "45 y/o", "90+", "45-year-old"], ["45", "0.5", "2.5", "45", "90", "45"]),
        (["000Y", "018M", "0", "40-49", "45 dead", "adult", "0 dozen"], ["", "1.5", "0", "", "", "", ""]),
    ],
)
def test_an_age_is_read_right_or_not_at_all(column, years):
    assert attributes.ages(column) == years


@pytest.mark.parametrize("text", ["postero-anterior oblique", "PA Obl.", "RAO", "AP schräg"])
def test_an_oblique_view_is_no_frontal(text):
    assert attributes.view(text) == "oblique"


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
