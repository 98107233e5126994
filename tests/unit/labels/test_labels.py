"""A label means what it says."""

import pytest
from ruamel.yaml import YAML
from studies import command, draw, manifest_of, reopened, write

from cxr.errors import CxrError
from cxr.evaluation.subgroups import memberships
from cxr.intake.changes import add_images, correct_labels
from cxr.labels.finding_rules import negative_name, positive_name
from cxr.labels.folders import folder_labels
from cxr.labels.task import Task
from cxr.settings import TaskSettings
from cxr.study.preset_files import params_text

PRESETS = ["pneumonia", "covid", "tuberculosis", "custom"]
PROSE = [
    "No effusion, pneumonia, or pneumothorax",
    "No effusion, pneumonia, pneumothorax",
    "Pneumonia, resolved",
    "COVID-19, not detected",
    "TB; neg",
    "TB|0",
    "No pneumonia/TB",
    "bronchiolitis, viral",
    "Effusion, yes",
    "Effusion, positive",
    "1/0",
    "normal, pneumonia",
    "pneumonia + / TB -",
    "history of, TB",
    "COVID-19 with bacterial pneumonia",
    '["0", "1"]',
]


def task_settings(preset, **changes):
    return TaskSettings(**YAML(typ="safe").load(params_text(preset))["task"] | changes)


@pytest.mark.parametrize("preset", PRESETS)
def test_prose_waits_until_it_is_listed(preset):
    task = Task(task_settings(preset))
    assert [label for label in PROSE if not task.waits(label)] == []
    settled = Task(task_settings(preset, negative=[*task_settings(preset).negative, *PROSE]))
    assert {settled.class_of(label) for label in PROSE} == {0}


@pytest.mark.parametrize(
    ("preset", "label", "expected"),
    [
        ("covid", "COVID-19, ARDS", 1),
        ("covid", "Pneumonia/Viral/COVID-19", 1),
        ("covid", "Pneumonia/Fungal/Pneumocystis", 0),
        ("covid", '["COVID-19", "Something new"]', 1),
        ("pneumonia", "Effusion|Pneumonia", 1),
        ("pneumonia", "Pneumonia, viral", 1),
        ("pneumonia", "Pneumonia.", 1),
        ("pneumonia", "Effusion|Mass", 0),
        ("pneumonia", "COVID-19, ARDS", None),
        ("pneumonia", "Streptococcus", None),
        ("pneumonia", "Aspiration pneumonia", None),
        ("tuberculosis", "Pneumonia", 0),
        ("tuberculosis", "COVID-19, ARDS", 0),
        ("custom", "Effusion", None),
        ("tuberculosis", "TB + Pleural_Thickening", 1),
    ],
)
def test_a_list_of_findings_counts(preset, label, expected):
    task = Task(task_settings(preset))
    assert (task.class_of(label), task.waits(label)) == (expected, False)


def test_a_denial_counts_in_a_folder_and_in_a_written_list_too():
    task = Task(task_settings("pneumonia"))
    assert task.class_of('["Pneumonia", "ruled out"]') is None
    assert folder_labels(["pneumonia/resolved", "pneumonia/left"], task.findings[0]) == [
        ("pneumonia/resolved", None),
        ("pneumonia", 1),
    ]
    assert (task.is_named_by("Pneumonia"), task.is_named_by("Viral")) == (True, False)


def test_a_user_can_name_more_findings():
    own = {"positive": ["Pneumonie", "ja"], "negative": ["resolved"]}
    labels = ["Pneumonie|Erguss", "Pneumonie|Mass", "Erguss, ja", "Pneumonie, resolved"]
    assert list(map(Task(task_settings("custom", **own)).class_of, labels)) == [None, 1, None, None]
    assert list(map(Task(task_settings("custom", **own, other_findings=["Erguss"])).class_of, labels)) == [
        1,
        1,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        *[(label, 1) for label in ("COVID-19", " covid 19 ", "COVID-19, ARDS", "Pneumonia/Viral/COVID-19", "1.0")],
        *[(label, 0) for label in ("No_Finding", "Streptococcus", "non-COVID", "No COVID-19", "Effusion|Mass")],
        *[(label, None) for label in ("", "todo", "Unknown", "-1", "-1.0", "N/A", "COVID-19?", "possible COVID", "?")],
        *[(label, None) for label in ("#N/A", "--", "not reported", "r/o COVID", "COVID ruled out", "(blank)")],
        *[(label, None) for label in ("COVID-19, negative", "COVID; -", "COVID without effusion", "No ARDS but COVID")],
    ],
)
def test_an_undecided_label_is_never_a_negative(label, expected):
    task = Task(TaskSettings(name="t", positive=["*covid*", "1"], negative=["no finding", "*"]))
    assert task.class_of(label) == expected


def test_a_finding_that_speaks_of_the_disease_is_never_a_negative():
    task = Task(TaskSettings(name="t", positive=["covid-19"], negative=["ards", "*"]))
    labels = ["COVID-19 infection, ARDS", "severe COVID-19", "SARS-CoV-2|ARDS", "ARDS"]
    assert list(map(task.class_of, labels)) == [None, None, None, 0]


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        (task_settings("covid"), ("not covid", "covid")),
        (task_settings("pneumonia"), ("not pneumonia", "pneumonia")),
        (task_settings("tuberculosis"), ("not tuberculosis", "tuberculosis")),
        (task_settings("custom"), ("negative", "positive")),
        (task_settings("custom", positive=["*covid*"]), ("negative", "positive")),
        (task_settings("custom", positive=["mass", "nodule"]), ("not mass or nodule", "mass or nodule")),
    ],
)
def test_a_call_claims_no_more_than_its_class_holds(settings, names):
    assert (negative_name(positive_name(settings)), positive_name(settings)) == names


def labelled(study, source, *rows, header="file,label"):
    for number, name in enumerate("abcde"):
        draw(source / f"{name}.png", number)
    return add_images(study, source, write(source.with_name("labels.csv"), header, *rows))


def test_whatever_is_listed_as_negative_is_negative_but_no_image_without_a_row(new_study, source):
    study = new_study()
    labelled(study, source, "a.png,1", "b.png,-1", "c.png,None", "d.png,")
    assert list(manifest_of(study)["status"]) == ["usable", *4 * ["pending"]]
    assert list(manifest_of(reopened(study, 'task.negative=[-1, none, ""]'))["label"]) == [1, 0, 0, 0, -1]


def test_a_row_for_each_finding_is_a_list(new_study, source):
    rows = [
        "a,Cardiomegaly",
        "a,Pneumonia",
        "b,No finding",
        "b,normal",
        "c,Pneumonia",
        "c,resolved",
        "d,Mass",
        "d,Edema",
    ]
    labelled(study := new_study(), source, *rows)
    manifest = manifest_of(study)
    assert list(manifest["label"]) == [1, 0, -1, 0, -1]
    assert list(manifest["status"][2:]) == ["pending", "usable", "pending"]
    with pytest.raises(CxrError, match="lines 2 and 3: both name 'e'"):
        labelled(study, source, "e,Pneumonia", "e,Mass", "e,No finding")


def test_the_user_is_shown_what_waits_and_what_could_not_be_read(new_study, source, tmp_path):
    study = new_study()
    for number in range(30):
        draw(source / f"{number}.png", number)
    rows = [f'{number}.png,"Pneumonia, day {min(number, 27)}",45 M,x' for number in range(30)]
    table = write(tmp_path / "labels.csv", "file,label,age,Kennung", *rows)
    result = command(study.root, "cxr", "data", "add", source, "--labels", table)
    printed = result.stdout + result.stderr
    assert "git add" not in printed  # DVC's advice, for what cxr has done already
    assert printed.count('pending: "Pneumonia, day') == 28
    assert '3  pending: "Pneumonia, day 27"' in printed
    assert "age that could not be read, and count as unknown: 30, such as '45 M' in line 2" in printed
    assert "If one of 'Kennung' does, set data.columns.patient" in printed
    settled = manifest_of(reopened(study, 'task.positive=["Pneumonia, day 27"]'))
    assert settled["status"].value_counts().to_dict() == {"pending": 27, "usable": 3}


def test_a_study_is_told_which_findings_its_lists_leave_out(new_study, source, caplog):
    study = new_study("tuberculosis", "task.negative=[normal]")
    labelled(study, source, "a,TB", "b,normal", "c,Effusion|Mass", "d,Pleural effusion", "e,see report")
    manifest_of(study)
    assert "leave out 2 images with other findings: effusion (2), mass (1)." in caplog.text
    caplog.clear()
    manifest = manifest_of(reopened(study, "task.negative=[normal, other findings]"))
    assert list(manifest["label"]) == [1, 0, 0, 0, -1] and "leave out" not in caplog.text


def test_prose_never_names_a_subgroup():
    (finding,) = Task(task_settings("tuberculosis", negative=["*"])).findings
    assert [finding.kinds_of(text) for text in ("Mr Smith is well", '["Mass", "Smith"]', "PTB")] == [
        ["other wording"],
        ["mass", "any other finding"],
        ["tuberculosis"],
    ]


def test_a_named_column_gives_subgroups_and_outlives_a_correction(new_study, source, tmp_path, caplog):
    study = new_study("tuberculosis", "data.subgroups=[HIV status]")
    for number in range(3):
        draw(source / f"{number}.png", number)
    rows = ["file,label,hiv_Status,Ward", "0.png,tb,Positive,A", "1.png,normal,positive,B", "2.png,tb,,B"]
    add_images(study, source, table := write(tmp_path / "labels.csv", *rows))
    study = reopened(study, "data.subgroups=[HIV status, ward]")
    manifest_of(study)
    assert "no table has given 'ward'" in caplog.text
    correct_labels(study, table)
    correct_labels(study, write(tmp_path / "fix.csv", "file,label", "0.png,normal"))
    groups = {(attribute, name.lower()): rows.tolist() for attribute, name, rows in memberships(manifest_of(study))}
    assert groups["HIV status", "positive"] == [True, True, False] and groups["ward", "b"] == [False, True, True]
    assert groups["HIV status", "unknown"] == [False, False, True]

    many = write(tmp_path / "many.csv", "file,label,ward", *(f"{number}.png,tb,bed {number}" for number in range(21)))
    with pytest.raises(CxrError, match="'ward' has 21 different values"):
        correct_labels(study, many)
