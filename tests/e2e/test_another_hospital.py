"""A second site takes the first one's champion."""

import shutil

import pytest
from studies import admit, command, copied, json_of

from cxr.model.folder import read_spec
from cxr.promotion.review import review_now
from cxr.study import Study, artifacts

pytestmark = pytest.mark.long


def test_one_command_makes_a_version_with_a_local_threshold_and_the_same_networks(ward, tmp_path):
    first = copied(ward, tmp_path)
    command(tmp_path, "cxr", "init", "north", "--preset", "pneumonia")
    study, labels = Study(tmp_path / "north"), admit(tmp_path / "export", range(40, 100), gamma=2)
    command(study.root, "cxr", "data", "add", tmp_path / "export", "--labels", labels)
    settings = study.params.read_text()
    assert "not a model folder" in command(study.root, "cxr", "recalibrate", tmp_path, status=1).stderr
    assert study.params.read_text() == settings

    said = command(study.root, "cxr", "recalibrate", first.root)
    assert "left out of validation" in said.stderr and "epoch" not in said.stderr
    before, after = (read_spec(artifacts.MODEL.at(own)) for own in (first, study))
    assert after.weights_sha256 == before.weights_sha256 and after.findings[0].threshold != before.findings[0].threshold
    review = json_of(study.root, "cxr", "review")
    assert "recalibrated on this study" in (study.root / review["page"]).read_text()
    assert not any("key is not at hand" in caution for caution in review["cautions"])
    assert json_of(study.root, "dvc", "status") == {}

    command(first.root, "cxr", "export", "--folder", tmp_path / "sent")
    assert read_spec(tmp_path / "sent") == before
    shutil.rmtree(first.root)
    assert "key is not at hand" in command(study.root, "cxr", "recalibrate", tmp_path / "sent").stderr
    assert "key is not at hand" in review_now(Study(study.root), None).review.cautions[0]
