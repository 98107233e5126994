import numpy as np
import pandas as pd
import pytest
from studies import draw, draw_classes, write

from cxr.cohort.fingerprints import StudyKey
from cxr.evaluation.metrics import summarise
from cxr.intake.preview import preview
from cxr.model.drift_reference import describe_validation
from cxr.monitoring.drift import compare, compare_auc, labelled_and_new
from cxr.monitoring.outcomes import against_floors, outcomes_of
from cxr.settings import PromotionSettings

SPREADS = 3 / np.arange(1, 41)


def population(rng, count, images_each=1, shift=0.0, skill=3.0, refused=0.005):
    """Cases and their features. A patient's images are nearly the same."""
    group = np.arange(count) // images_each
    label = rng.integers(2, size=count)[group]
    features = (rng.standard_t(8, (count, 40))[group] + 0.1 * rng.normal(size=(count, 40)) + shift) * SPREADS
    logit = skill * (label - 0.5) + rng.normal(size=count)[group]
    out = (rng.random(count) < refused)[group]
    cases = pd.DataFrame({"group": group, "label": label, "logit": logit, "score": logit, "refused": out})
    cases = cases.assign(drift_logit=logit, predicted=(logit > 0) | out)
    return cases.assign(refusal=np.where(out, "odd", ""), seen_picture=False, seen_patient=False), features


def results(known, batch):
    reference = describe_validation(*known)
    reference.performance = {"auc": tuple(summarise(known[0]).by_patient["auc"].model_dump().values())}
    checks = compare(reference, batch[0], reference.positions(batch[1]))
    checks.append(compare_auc(labelled_and_new(batch[0]), reference.performance["auc"]))
    return {check.key: check.result for check in checks}


def alarms(known, batch):
    return {key for key, result in results(known, batch).items() if result == "drift"}


@pytest.mark.parametrize(("size", "images_each"), [(80, 1), (1000, 1), (240, 4)])
def test_false_alarms_between_parts_of_one_set_are_rare(size, images_each):
    rng = np.random.default_rng(size)
    trials = [alarms(population(rng, size, images_each), population(rng, 200, images_each)) for _ in range(120)]
    assert np.mean([bool(found) for found in trials]) <= 0.05


def test_each_kind_of_change_raises_its_own_alarm():
    rng = np.random.default_rng(0)
    known = population(rng, 300)
    assert alarms(known, population(rng, 200, shift=0.5)) == {"features"}
    assert "refusals" in alarms(known, population(rng, 200, refused=0.1))
    cases, features = population(rng, 200)
    assert alarms(known, (cases.assign(drift_logit=cases["logit"] + 1.5), features)) == {"scores"}
    assert alarms(known, (cases.assign(label=rng.permutation(cases["label"])), features)) == {"auc"}


def test_a_slight_change_in_a_huge_batch_is_no_alarm():
    rng = np.random.default_rng(0)
    assert alarms(population(rng, 8000), population(rng, 8000, shift=0.1)) == set()


def test_what_cannot_be_judged_is_never_called_steady():
    rng = np.random.default_rng(0)
    known, (cases, features) = population(rng, 300), population(rng, 200)
    assert set(results(known, (cases[:9], features[:9])).values()) == {"not checked"}

    def unchecked(**columns):
        return [
            key
            for key, result in results(known, (cases.assign(**columns), features)).items()
            if result == "not checked"
        ]

    assert unchecked(label=-1) == unchecked(seen_patient=True) == ["auc"]
    assert unchecked(seen_patient=True, seen_picture=True) == ["scores", "auc"]


def test_a_network_that_says_the_same_of_everything_still_gives_a_reference():
    cases, features = population(np.random.default_rng(0), 60)
    flat = cases.assign(logit=0.0, drift_logit=0.0, score=0.0), 0 * features
    assert [results(flat, flat)[key] for key in ("features", "scores")] == ["not checked", "steady"]


def test_class_folders_give_labels_also_when_named_one_by_one(new_study, source):
    draw_classes(source, range(6))
    draw(source / "NORMAL/p0.png.gradcam.png", 0)
    (source / "NORMAL/gone.png").symlink_to("nowhere")
    study = new_study()
    for paths in ([source], [source / "NORMAL", source / "PNEUMONIA"], [source, source / "NORMAL/p0.png"]):
        images, others, *_ = preview(study.settings, paths, None, set())
        labels = {file.name: label for file, label in images[["file", "label"]].to_numpy()}
        assert (labels, others) == ({f"p{number}.png": number % 2 for number in range(6)}, 2)
    images, *_ = preview(
        study.settings, [source], write(source.parent / "read.csv", "file,label", "p1.png,normal"), set()
    )
    assert {file.name for file in images.query("label == 0")["file"]} == {"p1.png"}
    boxes = write(source.parent / "boxes.csv", "file,finding,x,y,w,h", "p1.png,pneumonia,1,1,9,9")
    assert sorted(preview(study.settings, [source], boxes, set())[0]["label"]) == [0, 0, 0, 1, 1, 1]


@pytest.fixture
def month(tmp_path):
    StudyKey.draw(tmp_path / "key")

    def outcomes(patients, missed, picture="a", label=1):
        cases = pd.DataFrame({"patient": pd.Series(patients, dtype=str), "label": label, "score": 0.0, "date": ""})
        cases = cases.assign(
            group=cases["patient"], picture=picture + cases["patient"], predicted=cases.index >= missed
        )
        return outcomes_of(cases, StudyKey(tmp_path / "key"))

    return outcomes


def sensitivity(*batches):
    return against_floors(batches, PromotionSettings())[0]


def test_months_that_show_nothing_alone_add_up_to_an_alarm(month):
    months = [month(range(start, start + 20), missed=5) for start in range(0, 120, 20)]
    assert [sensitivity(own).result for own in months] == ["not shown"] * 6
    pooled = sensitivity(month(range(1000, 3000), missed=20), *months)
    assert (pooled.result, pooled.value) == ("drift", 0.75) and "90 of 120" in pooled.finding


def test_a_patient_counts_once_and_a_picture_by_its_latest_label(month):
    once = month(range(20), missed=5)
    assert sensitivity(*[once] * 6, month(range(20), missed=0, picture="later")) == sensitivity(once)
    assert sensitivity(once, month(range(5), missed=5, label=0)).value == 1


def test_only_enough_patients_show_that_a_floor_holds(month):
    assert [sensitivity(month(range(count), 0)).result for count in (0, 10, 40)] == [
        "not checked",
        "not shown",
        "steady",
    ]
