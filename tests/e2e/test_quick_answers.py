"""Commands that spare work must notice whatever changes their answer."""

import sys

import pytest
from mlflow import MlflowClient
from studies import command, copied, json_of, reopened

from cxr.services.mlflow.store import tracking_uri

pytestmark = pytest.mark.long
WITHOUT_SERVICES = (
    "import sys; sys.modules.update(mlflow=None, prefect=None, torch=None); from cxr.cli import main; main()"
)


def test_an_unchanged_study_answers_without_its_services_until_anything_changes(ward, tmp_path):
    study = copied(ward, tmp_path)
    image = next(study.raw.glob("batch-*/*.dcm"))

    def quickly(*words, status=0):
        return command(
            study.root, "env", "CUDA_VISIBLE_DEVICES=", sys.executable, "-c", WITHOUT_SERVICES, *words, status=status
        )

    for words in (["run"], ["status"], ["predict", image]):
        assert command(study.root, "cxr", *words).stdout == quickly(*words).stdout
    (study.outputs / "predictions.csv").unlink()
    quickly("run", status=1)
    command(study.root, "cxr", "run")
    reopened(study, "promotion.min_specificity=0.71")
    quickly("run", status=1)

    command(study.root, "cxr", "rollback", "--by", "Review board", "--reason", "A fault", "--leave-none")
    assert "Champion      none" in quickly("status").stdout
    assert "has no champion" in command(study.root, "cxr", "predict", image, status=1).stderr
    MlflowClient(*2 * [tracking_uri(study)]).set_registered_model_alias(study.model_name, "challenger", "1")
    quickly("status", status=1)
    assert json_of(study.root, "cxr", "status")["challenger"] is None
