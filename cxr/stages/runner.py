"""What surrounds every stage when DVC runs it."""

import importlib
import shutil
from contextlib import nullcontext
from functools import partial
from operator import attrgetter

from cxr.errors import CxrError
from cxr.journal.withdrawals import require_none_withdrawn
from cxr.process.cores import means_the_cpu
from cxr.process.progress import logger
from cxr.recipes import sections_in_use
from cxr.services.dvc.files import CODE, recorded_code_versions, stage_parameters
from cxr.services.dvc.repro import as_stage, reproduce
from cxr.services.mlflow.live_training import shown_live
from cxr.stages.code import outdated_stages
from cxr.study import Study
from cxr.study.params import read_settings
from cxr.versions import STAGES


def reproduce_stage(study: Study, name: str, may_share_process: bool = True) -> bool:
    """Through DVC. Training and all work on a GPU get a process of their own, which frees their memory as it ends."""
    apart = ["train"] if means_the_cpu(study.settings.train.device) else ["train", "evaluate"]
    here = [own for own in (CODE, *STAGES) if may_share_process and own not in apart]
    return reproduce(study, name, {f"cxr stage {own}": partial(run_stage, Study(study.root), own) for own in here})


def run_stage(study: Study, name: str) -> None:
    with as_stage(study):
        settings = study.settings
        if name != CODE:
            _require_readiness(study, name)
        stage = importlib.import_module(f"cxr.stages.{name}")
        with shown_live(study) if name == "train" else nullcontext():
            stage.run(study)
            # DVC would record the new settings beside the old result.
            now = read_settings(study.params)
            if any(value(now) != value(settings) for value in map(attrgetter, stage_parameters(study, name))):
                raise CxrError(
                    f"params.yaml changed while {name} ran, so its result is discarded. Start again: cxr run"
                )
        if name in ("train", "evaluate"):
            _track(study, name)
        if name == "calibrate":  # by now DVC has the trained network
            shutil.rmtree(study.checkpoints, ignore_errors=True)


def _require_readiness(study: Study, name: str) -> None:
    """What `cxr run` sees to, and a bare `dvc repro` cannot."""
    require_none_withdrawn(study)
    if name == "train" and (unlisted := sections_in_use(study.settings) - {*stage_parameters(study, name)}):
        raise CxrError(f"dvc.yaml does not list `{min(unlisted)}`, so a change would go unnoticed. Mend that: cxr run")
    if any(recorded_code_versions(study).get(stage, "").partition("+")[0] != now for stage, now in STAGES.items()):
        raise CxrError("code.yaml is from another version of cxr, so old results count as current. Mend that: cxr run")
    if "validate" in (outdated := outdated_stages(study)):
        raise CxrError("Another copy of the study has given some patients other splits. To leave them out: cxr run")
    if "split" in outdated:
        raise CxrError("The model that training starts from has changed, and DVC cannot see that. Mend that: cxr run")


def _track(study: Study, stage: str) -> None:
    """The files are the truth, so an MLflow outage must not cost a trained model."""
    from cxr.services.mlflow import tracking

    try:
        (tracking.track_training if stage == "train" else tracking.track_candidate)(study)
    except Exception as error:  # each artifact store has errors of its own
        logger.warning(f"not tracked in MLflow, which the next `cxr run` makes up for: {error}")
