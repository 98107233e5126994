"""`cxr evaluate` on tables alone, with figures that can be counted by hand."""

import numpy as np
import openpyxl
import pytest
from sklearn.metrics import roc_auc_score
from studies import command, json_of, write

import cxr

LABELS = np.arange(200) % 2
SCORES = (40 + 25 * LABELS + np.random.default_rng(0).normal(0, 12, 200)).clip(0, 100).round(1)
CLEAN = roc_auc_score(LABELS, SCORES), (SCORES[LABELS == 1] >= 50).mean(), (SCORES[LABELS == 0] < 50).mean()


@pytest.fixture(autouse=True)
def no_plots(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cxr.reports.evaluation.roc_side_by_side", lambda *_: b"")


def table(folder, heading="file,label,score", row="{n}.png,{label},{score}", scores=SCORES, name="table.csv"):
    rows = (
        row.format(n=n, label=label, score=score, comma=str(score).replace(".", ","), word=("no", "yes")[label])
        for n, (label, score) in enumerate(zip(LABELS, scores, strict=True))
    )
    return write(folder / name, heading, *rows)


def figures(evaluation):
    return evaluation.auc, evaluation.sensitivity, evaluation.specificity


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("file,label,score", "{n}.png,{label},{score}"),
        ("label,score", "{label},{score}"),
        ("Patient ID,Label,Vendor score,Age", "p{n},{word},{score},40"),
        ("\ufeffAccession No.;Diagnosis;CAD4TB Score (0-100)", "A{n};{word};{comma}"),
        ("Export of March\n\nid\tlabel\tProbability", "{n}\t{label}\t{score} %"),
        ("Accession,Ground truth,AI score,Result", "A{n},{word},{score},positive"),
        ("case,label,acme", 'c{n},{label},"{comma}"'),
    ],
)
def test_a_table_as_people_save_it_gives_the_counted_figures(tmp_path, heading, row):
    assert figures(cxr.evaluate(scores=table(tmp_path, heading, row), threshold=50)) == pytest.approx(CLEAN)


def test_full_width_digits_are_scores(tmp_path):
    wide = [str(score).translate({digit: digit + 0xFEE0 for digit in range(48, 58)}) for score in SCORES]
    assert figures(cxr.evaluate(scores=table(tmp_path, scores=wide), threshold=50)) == pytest.approx(CLEAN)


def test_labels_and_scores_may_come_apart_in_any_order_and_from_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Image", "Score"], *([f"{n}.PNG", SCORES[n]] for n in reversed(range(200)))]:
        book.active.append(row)
    book.save(tmp_path / "vendor.xlsx")
    labels = table(tmp_path, "file,label", "{n}.png,{word}")
    said = json_of(tmp_path, "cxr", "evaluate", "--labels", labels, "--scores", "vendor.xlsx", "--threshold", 50)
    assert (said["auc"], said["sensitivity"], said["specificity"]) == pytest.approx(CLEAN)
    assert said["verdict"] == "inconclusive" and "Evaluation on the rows of" in (tmp_path / said["page"]).read_text()


@pytest.mark.parametrize("failure", ["", "N/A", "ERROR", "-1", "nan", "9999"])
def test_a_missing_score_counts_against_the_scorer_in_both_classes(tmp_path, failure):
    perfect = [failure] * 20 + [10 + 80 * label + n / 100 for n, label in enumerate(LABELS)][20:]
    evaluation = cxr.evaluate(scores=table(tmp_path, scores=perfect), threshold=50)
    assert figures(evaluation) == pytest.approx((0.81, 0.9, 0.9))
    assert (evaluation.rows["status"] == "missing").sum() == 20 and len(evaluation.rows) == 200
    assert evaluation.verdict == "fail"


def test_a_row_that_is_left_out_counts_against_the_scorer_too(tmp_path):
    scores = write(tmp_path / "easy.csv", "file,score", *(f"{n}.png,{5 + 90 * (n % 2)}" for n in range(100)))
    evaluation = cxr.evaluate(labels=table(tmp_path, "file,label", "{n}.png,{label}"), scores=scores, threshold=50)
    assert figures(evaluation) == pytest.approx((0.25, 0.5, 0.5))


@pytest.mark.parametrize("is_long", [False, True])
def test_readers_stand_side_by_side_and_need_no_threshold(tmp_path, is_long):
    labels = table(tmp_path, "file,label", "{n}.png,{label}", name="labels.csv")
    second = ["No" if n < 40 else ("No", "YES")[label] for n, label in enumerate(LABELS)]
    if is_long:
        reads = table(tmp_path, "file,reader,read", "{n}.png,A,{word}\n{n}.png,B,{score}", second)
    else:
        reads = table(tmp_path, "file,Reader A,Reader B", "{n}.png,{label},{score}", second)
    first, other = cxr.evaluate(labels=labels, scores=reads).as_json()["scorers"]
    assert (first["sensitivity"], first["verdict"], other["sensitivity"], other["specificity"]) == (1, "pass", 0.8, 1)
    differences = other["findings"]["positive"]["differences"]
    assert differences["sensitivity"]["value"] == pytest.approx(-0.2) and differences["sensitivity"]["high"] < 0
    assert "auc" not in differences


def test_a_patient_counts_once_however_many_rows_they_have(tmp_path):
    rows = [f"{n}.png,p{min(n, 4)},{int(n != 0)},{(10, 10, 90, 90, 90)[min(n, 4)]}" for n in range(50)]
    said = cxr.evaluate(scores=write(tmp_path / "t.csv", "file,patient,label,score", *rows), threshold=50).as_json()
    assert (said["sensitivity"], said["by_image"]["sensitivity"]) == pytest.approx((3 / 4, 48 / 49))


@pytest.mark.parametrize(
    ("heading", "row", "threshold", "message"),
    [
        ("file,label,score", "{n}.png,{label},{score}", None, "needs a threshold"),
        ("file,label,score", "{n}.png,{label},{comma}", 50, "more values than headings"),
        ("file,label,score", "{n}.png,{label},{score}\n{n}.png,{label},1.5", 50, "both name one image"),
        ("file,label,score", "{n}.png,{label},high", 50, "has no numbers"),
        ("file,result,score", "{n}.png,{word},{score}", 50, "plainly the truth"),
        ("file,label,finding,score", "{n}.png,{label},Pneumothorax,{score}", 50, "has no row for positive"),
        ("file,label,a,b", "{n}.png,{label},{score},1", 50, "Name one with --column: a, b"),
        ("file,label,score", "{n}.png,perhaps,{score}", 50, "has a label of this task"),
        ("file,label,score", "{n}.png,{label},{score}", {"other": 5, "score": 50}, "names 'other'"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, heading, row, threshold, message):
    with pytest.raises(cxr.CxrError, match=message):
        cxr.evaluate(scores=table(tmp_path, heading, row), threshold=threshold)
    assert not list(tmp_path.glob("evaluation-*"))


def test_a_wrong_scale_or_direction_is_said_and_a_heading_stays_text(tmp_path):
    path = table(tmp_path, "file,label,=<b>score", scores=100 - SCORES)
    said = command(tmp_path, "cxr", "evaluate", "--scores", path, "--threshold", 0.5).stdout
    assert "Check that the threshold 0.5" in said and "clearly under 0.5" in said
    assert "=<b>" not in next(tmp_path.glob("*.html")).read_text()
    assert ",'=<b>score," in next(tmp_path.glob("evaluation-*.csv")).read_text()


def test_each_finding_has_its_own_column_or_rows(new_study, tmp_path):
    study = cxr.open_study(new_study("findings", "task.findings=[Effusion, Mass]").root)
    labels = table(tmp_path, "file,Effusion,Mass", "{n}.png,{label},{word}", name="labels.csv")
    wide = table(tmp_path, "file,effusion_score,Mass score", "{n}.png,{score},{n}", name="wide.csv")
    long = table(tmp_path, "file,finding,probability", "{n}.png,Effusion,{score}\n{n}.png,Mass,{n}", name="long.csv")
    for scores in (wide, long):
        findings = study.evaluate(labels=labels, scores=scores, threshold={"Effusion": 50, "Mass": 100}).as_json()[
            "findings"
        ]
        assert [own["by_patient"]["auc"]["value"] for own in findings.values()] == pytest.approx([CLEAN[0], 0.505])


def test_two_tables_are_never_joined_by_their_order(tmp_path):
    labels = table(tmp_path, "patient,label", "p{n},{label}", name="labels.csv")
    with pytest.raises(cxr.CxrError, match="does not say which image"):
        cxr.evaluate(labels=labels, scores=table(tmp_path, "patient,score", "p{n},{score}"), threshold=50)


def test_a_failure_with_a_score_of_0_is_missing_and_readers_who_share_the_cases_are_one(tmp_path):
    labels = table(tmp_path, "file,label", "{n}.png,{label}", name="labels.csv")
    cells = ["0,Failed"] * 20 + [f"{10 + 80 * label},OK" for label in LABELS[20:]]
    failing = cxr.evaluate(
        labels=labels, scores=table(tmp_path, "file,score,status", "{n}.png,{score}", cells), threshold=50
    )
    assert failing.specificity == pytest.approx(0.9)
    shared = table(tmp_path, "file,radiologist,read", "{n}.png,{score},{word}", [*"ABCD"] * 50)
    (pooled,) = cxr.evaluate(labels=labels, scores=shared).as_json()["scorers"]
    assert pooled["sensitivity"] == 1 and "agrees with every label" in pooled["cautions"][0]
