import time

import pytest
from processes import eventually
from studies import STAGES, run_stages, study_of

from cxr.process.progress_log import ProgressLog
from cxr.services.mlflow import live_training
from cxr.services.mlflow.runs import Runs
from cxr.services.mlflow.tracking import track_training


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(live_training, "SECONDS", 0.5)
    study = study_of(tmp_path, range(30), "train.recipes=[covid-cnn]", "train.epochs=2", "split.folds=1")
    run_stages(study, *STAGES[:3])
    return study


def with_status(study, status):
    with Runs.of(study) as runs:
        return runs.with_status(status, kind="training")


def test_a_training_shows_its_curves_before_it_ends_and_then_its_true_duration(study):
    with_status(study, "RUNNING")  # makes the store
    started = time.time()
    with live_training.shown_live(study):
        run_stages(study, "train")
        (live,) = eventually(
            lambda: [r for r in with_status(study, "RUNNING") if "epoch.val_auc" in r.data.metrics], 60
        )
    track_training(study)

    (run,) = with_status(study, "FINISHED")
    times = [entry["time"] for entry in ProgressLog(study.training_log).entries() if "figures" in entry]
    assert (run.info.run_id, with_status(study, "RUNNING")) == (live.info.run_id, [])
    assert 1000 * started <= run.info.start_time < min(times) < max(times) <= run.info.end_time
    assert {"val.auc", "system/cpu_utilization_percentage"} <= run.data.metrics.keys()
    with Runs.of(study) as runs:
        assert len(runs.client.get_metric_history(run.info.run_id, "epoch.val_auc")) == 2


def test_a_training_that_fails_is_shown_as_failed(study, monkeypatch):
    with_status(study, "RUNNING")
    with pytest.raises(MemoryError), live_training.shown_live(study):
        ProgressLog(study.training_log, "covid-cnn").note()
        eventually(lambda: with_status(study, "RUNNING"), 60)
        monkeypatch.setattr(live_training, "SECONDS", 30)
        raise MemoryError
    assert (len(with_status(study, "FAILED")), with_status(study, "RUNNING")) == (1, [])
