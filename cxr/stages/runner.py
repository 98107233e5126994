"""What surrounds every stage when DVC runs it."""

import importlib
import shutil
import sys
from operator import attrgetter

from cxr.errors import CxrError
from cxr.integrations.dvc_files import CODE, recorded_code_versions, stage_parameters
from cxr.integrations.dvc_stages import as_stage
from cxr.params import read_settings
from cxr.source import source_digest
from cxr.stages.code import code_versions
from cxr.stages.withdrawals import require_none_withdrawn
from cxr.study import Study
from cxr.training.recipes import sections_in_use


def run_stage(study: Study, name: str) -> None:
    with as_stage(study):
        _run(study, name)


def _run(study: Study, name: str) -> None:
    settings = study.settings
    if name != CODE:
        require_none_withdrawn(study)
    if name == "train" and (unlisted := sections_in_use(settings) - {*stage_parameters(study, name)}):
        raise CxrError(f"dvc.yaml does not list `{min(unlisted)}`, so a change would go unnoticed. Mend that: cxr run")
    if name != CODE and recorded_code_versions(study).get(name, "").partition("+")[0] != source_digest(
        f"cxr.stages.{name}"
    ):
        raise CxrError(
            "code.yaml is from another version of cxr, so old results would count as current. Mend that: cxr run"
        )
    if name != CODE and recorded_code_versions(study)["validate"] != code_versions(study)["validate"]:
        raise CxrError("Another copy of the study has given some patients other splits. To leave them out: cxr run")
    importlib.import_module(f"cxr.stages.{name}").run(study)
    # DVC would record the new settings beside the old result.
    now = read_settings(study.params)
    if any(value(now) != value(settings) for value in map(attrgetter, stage_parameters(study, name))):
        raise CxrError(f"params.yaml changed while {name} ran, so its result is discarded. Start again: cxr run")
    if name in ("train", "evaluate"):
        _track(study, name)
    if name == "calibrate":  # by now DVC has the trained network
        shutil.rmtree(study.checkpoints, ignore_errors=True)


def _track(study: Study, stage: str) -> None:
    """The files are the truth, so an MLflow outage must not cost a trained model."""
    from cxr.integrations import tracking

    try:
        (tracking.track_training if stage == "train" else tracking.track_candidate)(study)
    except Exception as error:  # each artifact store has errors of its own
        print(f"warning: not tracked in MLflow, which the next `cxr run` makes up for: {error}", file=sys.stderr)
