"""What is set, and what is compared, for each finding on its own."""

import pytest
from studies import copied, draw, output, reopened, run_stages, write

from cxr.gate.verdict import judge
from cxr.intake.changes import add_images
from cxr.model.predictor import Model
from cxr.promotion.evidence import HeldOutScores
from cxr.stages.inputs import images_in_use
from cxr.study import artifacts


def test_a_finding_has_its_own_threshold_rule_and_prevalence(home, tmp_path):
    own = "threshold.findings={Mass: {method: fixed, value: 0.25}}", "evaluation.prevalences={pneumonia: 0.01}"
    study = reopened(copied(home, tmp_path), *own)
    run_stages(study, "calibrate", "evaluate")
    mass, pneumonia = artifacts.MODEL_SPEC.read(study).findings
    assert (mass.threshold, mass.calibration.prevalence, pneumonia.calibration.prevalence) == (0.25, None, 0.01)
    before, after = (output(own, "predictions.csv").query("finding == 'pneumonia'") for own in (home, study))
    assert list(after["predicted"]) == list(before["predicted"])
    assert after["probability"].astype(float).median() < before["probability"].astype(float).median() / 5


def test_a_findings_anchor_is_the_first_champion_that_reported_it(home):
    models = {version: Model(artifacts.MODEL.at(home)) for version in (1, 2, 3, 4)}
    for version, model in models.items():
        for point in model.spec.findings:
            point.calibration = point.calibration.model_copy(update={"intercept": version})
    del models[1].spec.findings[1]
    scored = HeldOutScores(home, images_in_use(home), models, 4, [1, 2, 3])
    for name, evidence in scored.evidence(scored.held_out).items():
        (finding,) = (finding for finding in scored.task.findings if finding.name == name)
        anchor = scored.models[{"Mass": 1, "pneumonia": 2}[name]].scores[finding]
        assert list(evidence.anchor.reference["score"]) == pytest.approx(list(anchor["score"]))


def test_an_external_set_without_a_findings_labels_shows_nothing_of_it(home, tmp_path):
    study = copied(home, tmp_path)
    rows = [f"{draw(tmp_path / f'far/{number}.png', 500 + number).name},{number % 2}" for number in range(6)]
    add_images(study, tmp_path / "far", write(tmp_path / "far.csv", "file,pneumonia", *rows), external="far")
    run_stages(study, "ingest", "validate", "split", "evaluate")
    assert list(artifacts.METRICS.read(study)["external"]["far"]["findings"]) == ["pneumonia"]
    scored = HeldOutScores(study, images_in_use(study), {1: Model(artifacts.MODEL.at(study))}, 1, [])
    policy = study.settings.promotion.model_copy(update={"findings": ["Mass", "pneumonia"]})
    rows = {
        row.finding: row
        for row in judge(scored.evidence(scored.held_out), policy).criteria
        if row.key == "external.far"
    }
    assert (rows["Mass"].result, rows["Mass"].note) == ("not shown", "That set has no label for this finding.")
    assert "Sensitivity is" in rows["pneumonia"].note
