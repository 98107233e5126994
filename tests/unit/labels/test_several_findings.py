"""Several findings, in every form that a table or a folder gives them."""

import pytest
from studies import draw, manifest_of, reopened, write

from cxr.errors import CxrError
from cxr.intake.changes import add_images, correct_labels
from cxr.labels.boxes import Box, boxes_in, with_boxes
from cxr.labels.task import Targets
from cxr.study.params import edit_settings

LONG_WAY = ["task.positive=null", "task.negative=null"]
NAMES = "abc"
# Effusion, mass and pneumothorax.
EXPECTED = [[1, 1, 0], [0, 0, 0], [0, 0, 1]]
FORMS = {
    "a joined list": ["file,label", "a,Mass|Pleural_Effusion", "b,No Finding", "c,Pneumothorax|Hernia"],
    "a column each": [
        "file,Pleural Effusion,MASS,Pneumothorax,Ward",
        "a,1.0,Yes,0.00E+00,x",
        "b,0,no,0,x",
        "c,0,N,TRUE,x",
    ],
    "a row each": ["file,finding", "a,Effusion", "b,normal", "a,Mass", "c,Pneumothorax"],
    "a row each with an answer": [
        "file,finding,present",
        *("a,Effusion,yes", "a,Mass,yes", "a,Pneumothorax,no", "b,No finding,yes"),
        *("c,Effusion,0", "c,Mass,0", "c,Pneumothorax,1"),
    ],
    "a row a box": [
        "file,class,x_min,y_min,x_max,y_max",
        *("a,Effusion,1,1,9,9", "a,Effusion,20,1,29,9", "a,Mass,5,5,9,9", "b,No finding,,,,", "c,Pneumothorax,1,1,9,9"),
    ],
    "a row a reader and finding": [
        "file,finding,reader",
        *("a,Effusion,R1", "a,Mass,R1", "a,Effusion,R2", "a,Mass,R3", "a,Pneumothorax,R3"),
        *("b,No finding,R1", "b,Mass,R2", "b,No finding,R3", "c,Pneumothorax,R1"),
    ],
    "a row a reader, a column each": [
        "file,rater,effusion,mass,pneumothorax",
        *("a,1,1,1,0", "a,2,1,-1,0", "a,3,0,1,", "b,1,0,0,0", "b,2,,,", "c,1,0,0,1"),
    ],
}


@pytest.fixture
def study(new_study, source):
    for number, name in enumerate(NAMES):
        draw(source / f"{name}.png", number)
    return new_study("pneumonia", *LONG_WAY, "task.findings=[Effusion, Mass, Pneumothorax]")


@pytest.fixture
def table(tmp_path):
    return lambda *rows: write(tmp_path / "labels.csv", *rows)


def labels(study, *settings):
    return Targets.of(manifest_of(reopened(study, *settings)).query("picture != ''")).labels.tolist()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_labels_and_adding_it_again_changes_nothing(study, source, table, form):
    add_images(study, source, table(*FORMS[form]))
    assert labels(study) == EXPECTED
    heading, *rows = FORMS[form]
    assert add_images(study, source, table(heading, *reversed(rows))).newly_labelled == 0
    assert "R1" not in (study.raw / "labels.csv").read_text()


def test_unknown_and_uncertain_are_masked_until_the_user_says_what_they_mean(study, source, table, caplog):
    add_images(study, source, table("file,Effusion,Mass", "a,1,-1", "b,,0", "c,maybe,"))
    assert labels(study) == [[1, -1, -1], [-1, 0, -1], [-1, -1, -1]]
    assert list(manifest_of(study)["status"]) == ["usable", "usable", "pending"]
    assert '2  pending: "(blank)"' in caplog.text and '1  pending: "maybe"' in caplog.text
    said = 'task.findings={Effusion: {negative: [""]}, Mass: {positive: [mass, -1]}}'
    assert labels(study, said) == [[1, 1], [0, 0], [-1, -1]]


def test_chexperts_blank_is_negative_and_what_it_has_no_column_for_is_unknown(new_study, source):
    path = "train/patient00001/study1/view1_frontal.jpg"
    draw(source / path, 0)
    write(
        source / "train.csv",
        "Path,Frontal/Lateral,AP/PA,No Finding,Edema,Pleural Effusion,Pneumonia",
        f"{path},Frontal,AP,,1.0,,-1.0",
    )
    add_images(study := new_study("findings"), source)
    found = manifest_of(study).loc[path].filter(like="label.")
    assert found[found != -1].to_dict() == {"label.Edema": 1, "label.Effusion": 0}


@pytest.mark.parametrize(
    ("rule", "expected"), [("majority", [1, -1, 0]), ("any", [1, 1, 1]), ("unanimous", [-1, -1, -1])]
)
def test_readers_are_combined_by_the_stated_rule(study, source, table, rule, expected):
    rows = ["a,1,1", "a,2,1", "a,3,0", "b,1,1", "b,2,0", "c,1,1", "c,2,0", "c,3,0"]
    add_images(study, source, table("file,radiologist,Mass", *rows))
    assert [row[1] for row in labels(study, f"task.readers={rule}")] == expected


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["file,Mass", "a,1", "a,0"], "lines 2 and 3.*data.columns.reader"),
        (["file,label", "a,Mass", "a,No finding"], "lines 2 and 3"),
        (["file,label,Mass", "a,Mass,1"], "false to read a column for each finding"),
        (["file,Mass,mass", "a,1,1"], "Give each column its own heading"),
        (["file,label,x,y,w,h", "a,Mass,1,2,,4"], "line 2.*no box"),
        (["file,label,x,y,w,h", "a,Mass,0.8,0.8,0.5,0.5"], "line 2.*top left corner"),
    ],
)
def test_what_is_ambiguous_is_refused(study, source, table, rows, cause):
    with pytest.raises(CxrError, match=cause):
        add_images(study, source, table(*rows))


@pytest.mark.parametrize("form", FORMS)
def test_a_correction_of_one_finding_leaves_the_others(study, source, table, form):
    add_images(study, source, table(*FORMS[form]))
    with pytest.raises(CxrError, match="Adding never changes a label"):
        add_images(study, source, table("file,Mass", "a,0"))
    correct_labels(study, table("file,Mass", "a,0", "b,1", "c,"))
    assert labels(study) == [[1, 0, 0], [0, 1, 0], [0, -1, 1]]
    correct_labels(study, table("file,label", "a,Pneumothorax", "b,unknown"))
    assert labels(study) == [[0, 0, 1], [-1, -1, -1], [0, -1, 1]]


def test_a_table_of_boxes_takes_no_finding_away(study, source, table):
    add_images(study, source, table(*FORMS["a joined list"]))
    correct_labels(study, table("file;finding;x;y;width;height", "a;Mass;0,1;0,2;0,3;0,4", "c;Mass;0;0;0,5;0,5"))
    assert labels(study) == [[1, 1, 0], [0, 0, 0], [0, 1, 1]]
    correct_labels(study, table("file,Effusion", "a,0"))
    assert boxes_in(manifest_of(study)["boxes"]["a.png"]) == [Box("Mass", 0.1, 0.2, 0.4, 0.6)]


def test_boxes_in_pixels_are_used_only_if_all_fit(study, source, table):
    add_images(study, source, table("file,label,x,y,w,h", "a,Mass,16,32,64,64"))
    assert list(with_boxes(manifest_of(study).query("picture != ''"))[0]["boxes"]) == [
        [Box("Mass", 0.1, 0.2, 0.5, 0.6)]
    ]
    correct_labels(study, table("file,label,x,y,w,h", "b,Mass,500,500,64,64"))
    boxed, dropped = with_boxes(manifest_of(study).query("picture != ''"))
    assert (len(boxed), dropped) == (0, 2)


def test_nihs_own_boxes_are_found_and_scaled(new_study, source):
    draw(source / "images/00000001_000.png", 0)
    write(
        source / "Data_Entry_2017.csv", "Image Index,Finding Labels,Patient ID", "00000001_000.png,Infiltration|Mass,1"
    )
    write(
        source / "BBox_List_2017.csv",
        "Image Index,Finding Label,Bbox [x,y,w,h],,,",
        "00000001_000.png,Infiltrate,256,512,256,256",
    )
    add_images(study := new_study("findings"), source)
    image = manifest_of(study).loc["images/00000001_000.png"]
    assert (image["label.Infiltration"], image["label.Mass"], image["label.Edema"]) == (1, 1, 0)
    assert boxes_in(image["boxes"]) == [Box("Infiltrate", 0.25, 0.5, 0.5, 0.75)]


def test_a_file_in_the_folders_of_two_findings_has_both(study, tmp_path):
    for path, number in {"Effusion/a": 0, "Mass/a": 0, "Normal/b": 1, "Pneumothorax/c": 2}.items():
        draw(tmp_path / "folders" / f"{path}.png", number)
    add_images(study, tmp_path / "folders")
    assert labels(study) == [EXPECTED[0], *EXPECTED]


@pytest.mark.parametrize(
    "paths",
    [
        ["BACTERIA/a.png", "NORMAL/b.png", "Viral Pneumonia/c.png", "pneumonia/d.png"],
        [
            "PNEUMONIA/person1_bacteria_1.jpeg",
            "NORMAL/IM-0001-0001.jpeg",
            "PNEUMONIA/person2_virus_1.jpeg",
            "PNEUMONIA/d.png",
        ],
    ],
)
def test_normal_bacterial_and_viral_are_two_findings(new_study, source, paths):
    study = new_study("pneumonia", *LONG_WAY, "task.findings=[bacterial, viral]")
    for number, path in enumerate(paths):
        draw(source / path, number)
    add_images(study, source)
    assert Targets.of(manifest_of(study).loc[paths]).labels.tolist() == [[1, 0], [0, 0], [0, 1], [-1, -1]]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("task.positive=[mass]", "cannot stand beside task.findings"),
        ("task.findings={Mass: {}, mass: {}}", "each one once"),
        ("task.findings={a.b: {}}", "starts with a letter"),
        ("task.findings={Mass: {positiv: [x]}}", "Did you mean positive"),
        ("task.findings={}", "or else task.findings"),
        ("promotion.findings=[Masses]", "names 'Masses'.*Atelectasis"),
        ("promotion.floors={Mass: {min_auc: 0.9}}", "Allowed: min_sensitivity"),
        ("evaluation.prevalence=0.1", "evaluation.prevalences"),
    ],
)
def test_settings_of_findings_are_checked(new_study, setting, cause):
    with pytest.raises(CxrError, match=cause):
        edit_settings(new_study("findings").params, [setting])


BOXES = "file,finding,x,y,width,height"


def test_a_box_settles_only_its_own_finding_and_keeps_the_boxes_of_others(study, source, table):
    add_images(study, source, table("file,Effusion,Mass", "a,-1,-1"))
    for finding in ("Mass", "Pneumothorax", "Mass"):
        correct_labels(study, table(BOXES, f"a,{finding},0,0,0.5,0.5"))
    assert labels(study)[0] == [-1, 1, 1]
    assert [box.label for box in boxes_in(manifest_of(study)["boxes"]["a.png"])] == ["Mass", "Pneumothorax"]


def test_a_box_keeps_a_label_that_only_a_later_finding_will_use(study, source, table):
    alone = reopened(study, "task.findings={Pneumothorax: {negative: [no finding]}}")
    add_images(alone, source, table("file,label", "a,Effusion|Mass", "b,Effusion"))
    correct_labels(alone, table(BOXES, "a,Mass,0,0,0.5,0.5", "b,Pneumothorax,0,0,0.5,0.5"))
    assert labels(study, "task.findings=[Effusion, Mass, Pneumothorax]")[:2] == [[1, 1, 0], [1, 0, 1]]


def test_one_readers_box_does_not_outvote_the_others(study, source, table):
    rows = [
        f"a,{finding},0,0,0.5,0.5,{reader}" for finding, reader in (("Mass", 1), *(("Effusion", n) for n in (1, 2, 3)))
    ]
    for _ in range(2):
        add_images(study, source, table(f"{BOXES},reader", *rows))
    assert labels(study)[0] == [1, 0, 0]


def test_boxes_and_corrections_keep_the_findings_of_a_files_two_folders(study, table, tmp_path):
    for path in ("Effusion/a", "Mass/a"):
        draw(tmp_path / "folders" / f"{path}.png", 0)
    add_images(study, tmp_path / "folders", table(BOXES, "Effusion/a.png,Effusion,0,0,0.5,0.5"))
    assert labels(study) == 2 * [[1, 1, 0]]
    correct_labels(study, table("file,Pneumothorax", "a.png,1"))
    assert labels(study) == 2 * [[1, 1, 1]]


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (["file,label", "a,Nodule", "b,Mass", "c,normal"], [1, 0, 0]),
        (["file,Mass,Nodule", "a,1,1", "b,1,0", "c,1,-1"], [1, 0, -1]),
        (["file,Mass", "a,1", "b,0", "c,0"], [-1, -1, -1]),
    ],
)
def test_no_mass_is_not_yet_no_lesion(study, source, table, first, expected):
    study = reopened(study, "task.findings={Lesion: {positive: [mass, nodule]}}")
    add_images(study, source, table(*first))
    correct_labels(study, table("file,Mass", "a,0", "b,0", "c,0"))
    assert [row[0] for row in labels(study)] == expected


@pytest.mark.parametrize("headings", ["x_center,y_center,w,h", "left,top,right,bottom", "x,y,dx,dy"])
def test_boxes_under_unknown_headings_replace_no_label(study, source, table, headings):
    add_images(study, source, table(*FORMS["a joined list"]))
    with pytest.raises(CxrError, match="look like parts of a box"):
        correct_labels(study, table(f"file,finding,{headings}", "a,Mass,1,1,9,9"))
    assert labels(study) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["file,Mass", "a,1", "b,0", "c,0"], [1, -1, -1]),
        (["file,Mass,Nodule", "a,1,0", "b,0,0", "c,0,1"], [1, 0, 1]),
    ],
)
def test_one_finding_of_two_parts_needs_a_column_for_each(study, source, table, rows, expected):
    study = reopened(study, "task.findings={}", "task.positive=[mass, nodule]", "task.negative=[normal]")
    add_images(study, source, table(*rows))
    assert [row[0] for row in labels(study)] == expected
