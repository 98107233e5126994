"""A study's first four months on phantoms. Each is a fixture; a test that changes anything takes a copy."""

import base64
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from studies import champions, command, commit, copied, json_of, output, python_says, reopened, served, write

from cxr.errors import CxrError
from cxr.files import read_json
from cxr.imaging.phantoms import write_phantoms
from cxr.intake.changes import add_images, correct_labels
from cxr.intake.withdrawal.remove import remove_patient
from cxr.process.environment import with_own_commands
from cxr.promotion import decisions
from cxr.promotion.decision_log import DecisionLog
from cxr.promotion.review import review_now
from cxr.promotion.status import status
from cxr.services.dvc import pipeline
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.runs import Runs
from cxr.study import artifacts

pytestmark = pytest.mark.long
SIGNED = ["--by", "Review board", "--reason", "<b>Minutes</b>, item 2"]
ON_PASS = ["promotion.approval=on-pass", "promotion.permitted_changes=['*']"]


def relabel(study, labels):
    return write(
        study.root.parent / "corrections.csv",
        "file,label",
        *(f"{path},{label}" for path, label in labels.items()),
    )


@pytest.fixture(scope="module")
def second(first, tmp_path_factory):
    """More data, and a sound successor that waits for the board."""
    folder = tmp_path_factory.mktemp("second")
    study = copied(first, folder)
    command(
        study.root,
        "cxr",
        "data",
        "add",
        folder / "new",
        "--labels",
        write_phantoms(folder / "new", range(600, 640)),
    )
    command(
        study.root,
        "cxr",
        "data",
        "add",
        folder / "far",
        "--labels",
        write_phantoms(folder / "far", range(700, 720)),
        "--external",
        "far",
    )
    command(study.root, "cxr", "run", "-S", "promotion.approval=manual", "-S", "train.recipes=[pneumonia-cnn]")
    return study


@pytest.fixture(scope="module")
def third(second, tmp_path_factory):
    """The successor is approved. Then every training label is corrupted."""
    study = copied(second, tmp_path_factory.mktemp("third"))
    command(study.root, "cxr", "approve", 2, *SIGNED)
    flipped = output(study, "splits.csv").query("split == 'train'")["label"].map({"0": "pneumonia", "1": "normal"})
    command(study.root, "cxr", "data", "labels", relabel(study, flipped))
    changes = ["promotion.approval=on-pass", "train.epochs=1", "threshold.sensitivity=0.8"]  # so that it misses some
    command(study.root, "cxr", "run", *(word for setting in changes for word in ("-S", setting)))
    return study


def test_the_second_month_waits_for_the_board(first, second):
    assert champions(second) == ([1], {"champion": 1, "challenger": 2})
    before, after = output(first, "splits.csv")["split"], output(second, "splits.csv")["split"]
    assert after[before.index].equals(before)
    assert read_json(second.outputs / "metrics.json")["external"]["far"]["auc"] > 0.9

    review = json_of(second.root, "cxr", "review")
    verdicts = {criterion["key"]: criterion["verdict"] for criterion in review["criteria"]}
    assert (review["verdict"], verdicts["auc_vs_champion"]) == ("pass", "pass")
    assert verdicts["external.far"] == "inconclusive"
    assert review["look"] == 1  # the first was promoted on a pass
    page = Path(review["page"]).read_text()
    new_patients = output(second, "splits.csv").drop(before.index).query("split == 'test'")["patient"].nunique()
    assert f"new since the last promotion: {new_patients}<" in page
    assert "Setting train.recipes" in page
    assert "Not filled in" in page
    assert "or on the external set far." in page  # too small to show anything
    assert "permitted_changes does not list: " in review["cautions"][0] and "train.recipes" in review["cautions"][0]


def test_the_champion_was_scored_on_the_new_batch_before_training(first, second):
    with Runs.of(second) as runs:
        (watch,) = runs.finished(kind="monitor")
        training = runs.finished(kind="training")[0]
    assert watch.info.end_time < training.info.start_time
    assert watch.data.metrics["images"] == len(output(second, "splits.csv")) - len(output(first, "splits.csv"))
    assert (watch.data.params["version"], watch.data.metrics["drift"]) == ("1", 0)
    assert watch.data.metrics["auc"] > 0.95 and watch.data.metrics["sensitivity"] > 0.9


@pytest.mark.parametrize("change", ["policy", "labels", "weights"])
def test_an_approval_is_refused_after_a_change(second, tmp_path, change):
    study = copied(second, tmp_path)
    if change == "policy":
        study = reopened(study, "promotion.min_specificity=0.5")
    if change == "labels":
        correct_labels(study, relabel(study, {output(study, "splits.csv").index[0]: "uncertain"}))
    if change == "weights":
        for weights in study.local.rglob("weights.safetensors"):
            weights.write_bytes(weights.read_bytes()[:-1] + b"x")
    with pytest.raises(
        CxrError,
        match="is not the file" if change == "weights" else f"{change}.* changed since version 2 was reviewed",
    ):
        decisions.approve(study, 2, "Review board", "Looks sound", override=True)
    assert champions(study)[0] == [1]


def test_a_review_is_redone_and_shows_test_labels_that_changed(second, tmp_path):
    study = reopened(copied(second, tmp_path), "model_card.owner=<script>Radiology")
    positives = output(study, "splits.csv").query("split == 'test' and label == '1'").index
    table = relabel(study, dict.fromkeys(positives[:80], "normal"))
    correct_labels(study, table, by="Second reader", reason="<b>By CT")
    reviewed = review_now(study, None)
    assert (reviewed.review.judgement.verdict, reviewed.review.verdict_under_old_labels) == (
        "inconclusive",
        "pass",
    )
    page = reviewed.page.read_text()
    assert all(name in page for name in positives[:80])
    assert page.count("by Second reader: &lt;b&gt;By CT") == 80
    assert "<script>" not in page
    assert "&lt;script&gt;Radiology" in page
    with Runs.of(study) as runs:
        assert b"phantom-0" not in runs.read(reviewed.review.run_id, "review.html")
    assert decisions.approve(study, 2, "Review board", "Accepted", override=True).override
    # An approval forgets nothing.
    correct_labels(study, relabel(study, {positives[80]: "uncertain"}))
    later = review_now(study, 1)
    page = later.page.read_text()
    assert all(name in page for name in positives[:81]) and "removed from the test set" in page
    assert (later.review.judgement.criteria[-1].key, later.review.judgement.look) == ("first_labels", 2)


def test_a_pass_under_a_loosened_gate_waits_for_a_person(second, tmp_path):
    study = reopened(copied(second, tmp_path), *ON_PASS, "promotion.auc_margin=0.2")
    reviewed = review_now(study, 2)
    assert reviewed.review.judgement.verdict == "pass"
    assert "auc_margin is 0.2, and was 0.02" in reviewed.page.read_text()
    with Registry.of(study) as registry:
        assert decisions.approve_if_due(study, registry, DecisionLog(registry), reviewed.review) is None
    assert "loosened" in decisions.approve(study, 2, "Review board", "Agreed").cautions[0]


@pytest.mark.parametrize("judged", [1, 2])
def test_a_review_from_before_the_gate_was_tightened_does_not_come_back(second, tmp_path, judged):
    study = reopened(copied(second, tmp_path), "promotion.min_specificity=0.9999")
    assert review_now(study, judged).review.judgement.verdict != "pass"
    study = reopened(study, "promotion.min_specificity=0.7")
    with pytest.raises(CxrError, match="policy changed"):
        decisions.approve(study, 2, "Review board", "It passed once")
    assert "min_specificity is 0.7, and was 0.9999" in review_now(study, 2).review.cautions[0]


def test_the_review_flow_takes_the_same_decision(second, tmp_path):
    study = copied(second, tmp_path)
    code = """
from cxr.flows.server import prefect_api
from cxr.study import Study
with prefect_api(Study.around()) as wait:
    from cxr.flows.review import review
    wait()
    for _ in range(2):
        state = review(2, "approve", "Review board", "From the form", return_state=True)
        print(state.name, state.message)
"""
    said = python_says(study.root, code).splitlines()
    assert said[0].startswith("Approved")
    assert said[1].startswith("Refused Nothing was recorded. Version 2 is already the champion")
    assert champions(study) == ([1, 2], {"champion": 2})


def test_of_two_approvals_at_once_one_wins(second, tmp_path):
    study = copied(second, tmp_path)
    with Registry.of(study) as registry:
        overtaken = DecisionLog(registry)

    def approve(name):
        words = ["cxr", "approve", "2", "--by", name, "--reason", "Sound"]
        return subprocess.run(words, cwd=study.root, env=with_own_commands(), capture_output=True, text=True)

    with ThreadPoolExecutor() as people:
        winner, loser = sorted(people.map(approve, ["Board A", "Board B"]), key=lambda result: result.returncode)
    assert (winner.returncode, loser.returncode) == (0, 1)
    assert "just chose to approve version 2" in loser.stderr or "already the champion" in loser.stderr
    with pytest.raises(CxrError, match=r"not recorded: Board . just chose to approve version 2"):
        overtaken.append("Board C", "Late", action="reject", version=2, champion=1)
    assert champions(study) == ([1, 2], {"champion": 2})


def test_the_log_repairs_the_alias_and_shows_tampering(second, tmp_path):
    study = copied(second, tmp_path)
    with Registry.of(study) as registry, Runs.of(study) as runs:
        registry.point("champion", 2)
        assert (DecisionLog(registry).champion, registry.aliases()["champion"]) == (1, 2)  # reading repairs nothing
        assert status(study)["champion"] == registry.aliases()["champion"] == 1
        client = runs.client
        client.set_experiment_tag(
            client.get_experiment_by_name("cxr-demo decision 0001").experiment_id, "cxr.by", '"Someone else"'
        )
    with pytest.raises(CxrError, match="Decision 1 was altered"):
        status(study)
    client.rename_experiment(client.get_experiment_by_name("cxr-demo decision 0001").experiment_id, "clutter")
    with pytest.raises(CxrError, match="Decision 1 was deleted or renamed"):
        status(study)
    study.key.write_text("another key")
    with pytest.raises(CxrError, match="ledger of splits was made with another key"):
        status(study)
    with pytest.raises(CxrError, match="a study with another key"):
        runs.require_key()


def test_a_withdrawal_lists_the_models_that_saw_the_patient(second, tmp_path):
    study = copied(second, tmp_path)
    splits = output(study, "splits.csv")
    trained, tested = (splits.query("split == @split")["patient"] for split in ("train", "test"))
    versions = [
        remove_patient(study, patient, "consent withdrawn").versions
        for patient in (trained.min(), trained.max(), tested.min())
    ]
    assert versions == [[1, 2], [2], []]
    assert pipeline.DATA not in pipeline.changed(study)


def test_the_third_month_is_refused(third):
    assert champions(third) == ([1, 2], {"champion": 2, "challenger": 3})
    reviewed = review_now(third, None)
    verdicts = {criterion.key: criterion.verdict for criterion in reviewed.review.judgement.criteria}
    assert (reviewed.review.judgement.verdict, verdicts["auc_vs_champion"], verdicts["auc_vs_anchor"]) == ("fail",) * 3
    with pytest.raises(CxrError, match=r"verdict on version 3 is fail.*--override"):
        decisions.approve(third, 3, "Review board", "Hopeful")

    test = output(third, "predictions.csv").query("split == 'test' and label == '1'")
    page = reviewed.page.read_text().partition('id="missed"')[2]
    missed = sum(name in page for name in test.query("predicted == '0'").index)
    assert page.count('alt="radiograph"') == page.count('alt="Grad-CAM of the candidate"') == missed
    assert missed > 0


def test_the_fourth_month_rolls_back(third, tmp_path):
    study = copied(third, tmp_path)
    decisions.approve(study, 3, "Review board", "Against the gate's advice", override=True)
    assert "Champion: version 2" in command(study.root, "cxr", "rollback", *SIGNED).stdout
    assert decisions.roll_back(study, "Review board", "And again").champion == 1
    with pytest.raises(CxrError, match="first champion"):
        decisions.roll_back(study, "Review board", "Once more")
    with pytest.raises(CxrError, match="champion changed since version 3"):
        decisions.approve(study, 3, "Review board", "Again", override=True)
    decisions.reject(study, 3, "Review board", "Corrupted labels")

    history = json_of(study.root, "cxr", "history")
    assert [(entry["action"], entry["version"], entry["champion"], entry["override"]) for entry in history] == [
        ("approve", 1, 1, False),
        ("approve", 2, 2, False),
        ("approve", 3, 3, True),
        ("rollback", 3, 2, False),
        ("rollback", 2, 1, False),
        ("reject", 3, 1, False),
    ]
    assert (history[1]["by"], history[1]["reason"], history[1]["verdict"]) == (
        "Review board",
        SIGNED[-1],
        "pass",
    )
    assert champions(study) == ([1], {"champion": 1})
    # Version 2 passed once, but a person has since ruled on it.
    with Registry.of(study) as registry:
        passed = review_now(study, 2).review
        assert passed.judgement.verdict == "pass"
        assert decisions.approve_if_due(study, registry, DecisionLog(registry), passed) is None
    assert passed.cautions[-1].startswith("This version was rolled back")
    assert status(study)["verdict_on"] == 1


def test_a_rejected_network_needs_an_override_under_any_version(second, tmp_path):
    study = copied(second, tmp_path)
    decisions.reject(study, 2, "Review board", "It misses small lesions")
    with pytest.raises(CxrError, match=r"This version was rejected on .* by 'Review board'.*--override"):
        decisions.approve(study, 2, "Someone else", "It passed")
    changes = ["threshold.method=fixed", "threshold.value=0.45", *ON_PASS]
    run = command(study.root, "cxr", "run", *(word for setting in changes for word in ("-S", setting)))
    assert "Caution: The same network, as version 2, was rejected" in run.stdout
    assert "test results were known, at another threshold" in run.stdout
    assert "was typed into params.yaml" in review_now(study, 3).page.read_text()
    assert champions(study) == ([1], {"champion": 1, "challenger": 3})
    decision = decisions.approve(study, 3, "Review board", "The new threshold finds them", override=True)
    assert (decision.override, "was rejected" in decision.cautions[-1]) == (True, True)


def test_on_pass_promotes_only_what_the_board_permitted(second, tmp_path):
    permitted = "promotion.permitted_changes=[architecture, train.recipes]"
    study = reopened(copied(second, tmp_path), "promotion.approval=on-pass")
    with Registry.of(study) as registry:
        assert decisions.approve_if_due(study, registry, DecisionLog(registry), review_now(study, 2).review) is None
        study = reopened(study, permitted)
        assert decisions.approve_if_due(study, registry, DecisionLog(registry), review_now(study, 2).review)


def test_a_pass_without_patient_ids_waits_for_a_person(second, tmp_path):
    study = reopened(copied(second, tmp_path), *ON_PASS)
    # A copy of a training image, since one more test patient would make another look.
    known = output(study, "splits.csv").query("split == 'train' and label == '0'")["path"].iloc[0]
    write(tmp_path / "new/normal/a.png").write_bytes((study.root / known).read_bytes())
    add_images(study, tmp_path / "new")
    review = review_now(study, 2).review
    assert (review.judgement.verdict, review.cautions[0][:30]) == ("pass", "Patient ids are unknown for 1 ")
    with Registry.of(study) as registry:
        assert decisions.approve_if_due(study, registry, DecisionLog(registry), review) is None


def test_the_server_follows_the_champion_and_refuses_a_large_request(second, tmp_path):
    study = copied(second, tmp_path)
    image = base64.b64encode(next(study.raw.glob("batch-*/*.png")).read_bytes()).decode()
    with served(study, "--max-megabytes", 1) as post:

        def version():
            return post(json={"dataframe_records": [{"image": image}]}).json()["predictions"][0]["version"]

        assert version() == "1"
        decisions.approve(study, 2, "Review board", "Sound")
        assert version() == "2"
        decisions.roll_back(study, "Review board", "It drifts")
        assert (version(), status(study)["verdict_on"]) == ("1", 1)
        for body in (bytes(1_000_001), iter([bytes(600_000)] * 2)):
            assert post(content=body).status_code == 413
        decisions.roll_back(study, "Review board", "So does this", leave_none=True)
        assert (post(json={}).status_code, status(study)["verdict"]) == (503, None)


def test_no_patient_reaches_mlflow_prefect_the_model_or_git(third, tmp_path):
    study = copied(third, tmp_path)
    (study.raw / "batch-0001/phantom-00001-0.png").unlink()
    assert "dvc checkout" in command(study.root, "cxr", "run", status=1).stderr
    write(study.root / "worksheet.csv", "phantom-00001")
    commit(study.root)
    places = [
        study.root / "mlflow.db",
        *(
            path
            for folder in (study.local / "artifacts", study.local / "prefect", artifacts.MODEL.at(study))
            for path in folder.rglob("*")
        ),
    ]
    assert [path for path in places if path.is_file() and b"phantom-0" in path.read_bytes()] == []
    assert not [path for path in places if path.suffix in (".pkl", ".pt", ".pth")]
    assert "phantom-0" not in command(study.root, "git", "log", "--all", "--patch").stdout
