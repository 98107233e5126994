"""The studies that releases made open whole, and what a later release stored is refused."""

from pathlib import Path

import mlflow
import pandas as pd
import pytest
from studies import RELEASES, command, json_of, output, reopened, run_stages, unpacked

import cxr
from cxr.cohort.records import Records
from cxr.errors import NewerFormat
from cxr.files import short_digest, write_json
from cxr.intake.withdrawal.remove import remove_patient
from cxr.journal.splits import open_ledger
from cxr.promotion import decisions
from cxr.promotion.decision_log import DecisionLog
from cxr.promotion.restore import restore_version
from cxr.promotion.saved_reviews import reviews_of
from cxr.promotion.status import status
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.store import as_default_store
from cxr.study import artifacts

HISTORY = [("reject", None), ("approve", 1), ("rollback", None), ("approve", 1)]


@pytest.fixture(params=RELEASES, ids=lambda archive: archive.name)
def study(request, tmp_path, monkeypatch):
    study = unpacked(request.param, tmp_path)
    monkeypatch.chdir(study.root)
    return study


def test_no_release_has_lost_its_study():
    assert "0.2.0.tar.xz" in {archive.name for archive in RELEASES}


def test_the_records_decisions_and_review_are_all_there(study):
    records = Records.read(study.raw)
    assert (len(records.images), list(records.labels["label"].iloc[[0, -1]])) == (30, ["uncertain", "normal"])
    assert set(records.withdrawn["reason"]) == {"Consent withdrawn"}
    assert list(artifacts.MANIFEST.read(study)["status"]) == ["usable"] * 30 + ["skipped"]
    with Registry.of(study) as registry:
        log, (review,) = DecisionLog(registry), reviews_of(study, 1)
        assert registry.provenance(1)["settings"]["finetune.head"] == 2
    assert [(decision.action, decision.champion) for decision in log.decisions] == HISTORY
    last = log.decisions[-1]
    assert last.review == review.run_id
    assert (last.by, last.reason, last.override) == ("Review board", "The drill is over", True)
    assert review.judgement.verdict == last.verdict
    facts = status(study)
    assert (facts["champion"], facts["data_modified"]) == (1, False)


def test_mlflow_loads_the_champion_and_it_claims_no_normal_chest(study):
    files = [(study.root / path).read_bytes() for path in output(study, "predictions.csv")["path"]]
    command(study.root, "cxr", "status")  # the upgrade step
    with as_default_store(study):
        answers = mlflow.pyfunc.load_model("models:/cxr-pneumonia@champion").predict(pd.DataFrame({"image": files}))
    scored, expected = answers.query("status == 'ok'"), output(study, "predictions.csv").query("status == 'ok'")
    assert set(scored["prediction"]) == {"pneumonia", "not pneumonia"}
    assert list(scored["probability"]) == pytest.approx(list(expected["probability"].astype(float)), abs=1e-3)


def test_a_version_that_cannot_be_updated_stops_no_rollback(study, capsys):
    (loader,) = study.local.rglob("mlflow_model.py")
    loader.unlink()
    loader.symlink_to(study.root / "no such folder/file")
    decisions.roll_back(study, "Review board", "A drill", leave_none=True)
    assert status(study)["champion"] is None
    assert "Version 1 could not be updated" in capsys.readouterr().err


def test_a_withdrawal_takes_the_unkeyed_ledger_moves_nobody_and_is_not_undone_by_a_restore(study, tmp_path):
    before = output(study, "splits.csv")
    remove_patient(study, "phantom-1", "Consent withdrawn")
    unkeyed = short_digest("patient:phantom-1").encode()
    assert [file for file in study.root.rglob("*") if file.is_file() and unkeyed in file.read_bytes()] == []
    run_stages(reopened(study, "split.seed=5"), "ingest", "validate", "split")
    assert output(study, "splits.csv")["split"].equals(before["split"].drop("1.png"))
    with pytest.raises(cxr.CxrError, match="a patient in its data has since withdrawn"):
        restore_version(study, 1, tmp_path / "restored")
    assert not (tmp_path / "restored").exists()


def test_the_champion_gives_the_answers_that_it_gave_even_without_the_key(study):
    study.key.unlink()
    expected = output(study, "predictions.csv").query("status == 'ok'")
    probabilities = expected["probability"].astype(float)
    assert probabilities.std() > 0.1
    for reference in ("champion", 1, "outputs/model"):
        scores = cxr.load_model(reference).predict(expected["path"])
        assert list(scores["probability"]) == pytest.approx(list(probabilities), abs=1e-3)
    with pytest.raises(cxr.CxrError, match="key, data/key, is missing"):
        decisions.roll_back(study, "Review board", "Without the key", leave_none=True)


@pytest.mark.long
def test_it_is_restored_and_retrained_with_every_patient_in_the_same_split(study, tmp_path):
    before, ledger = output(study, "splits.csv"), artifacts.LEDGER.at(study).read_bytes()
    command(study.root, "cxr", "restore", 1, tmp_path / "restored")
    assert (tmp_path / "restored/outputs/ledger.json").read_bytes() == ledger
    command(study.root, "cxr", "run", "-S", "train.epochs=1", "-S", "finetune.head=8", "-S", "split.seed=5")
    assert output(study, "splits.csv")["split"].equals(before["split"])
    review = json_of(study.root, "cxr", "review")
    assert (review["version"], review["basis"]["champion"]) == (2, 1)
    page = Path(review["page"]).read_text()
    assert "resnet18.narrow with head 8" in page
    assert "Setting finetune.head" in page
    assert json_of(study.root, "dvc", "status") == {}


def test_a_newer_format_is_refused_whatever_else_has_changed_in_it(study, tmp_path):
    def refusal(what):
        return pytest.raises(NewerFormat, match=f"{what}.* has format version 99, .*Upgrade cxr")

    for path in (
        study.raw / "records.json",
        artifacts.LEDGER.at(study),
        artifacts.MODEL_SPEC.at(study),
        artifacts.FITS.at(study),
    ):
        write_json(path, {"format": 99})
    (artifacts.MODEL.at(study) / "weights.safetensors").unlink()
    (study.outputs / "manifest.csv").write_text("format_version\n99\n")
    with refusal("data/raw"):
        Records.read(study.raw)
    with refusal("manifest.csv"):
        artifacts.MANIFEST.read(study)
    with refusal("fits.json"):
        artifacts.FITS.read(study)
    with refusal("ledger"):
        open_ledger(study)
    with refusal("The model"):
        cxr.load_model(artifacts.MODEL.at(study))

    for name in ("review.json", "provenance.json"):
        write_json(next(study.local.rglob(name)), {"format": 99})
    with Registry.of(study) as registry:
        with refusal("The review"):
            reviews_of(study, 1)
        with refusal("The provenance"):
            registry.provenance(1)
        assert registry.claim_entry(len(HISTORY) + 1, {"format": "99"})
    for work in (status, lambda _: cxr.load_model(), lambda _: decisions.roll_back(study, "Board", "Why", True)):
        with refusal("The decision log"):
            work(study)
