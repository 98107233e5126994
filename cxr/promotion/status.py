"""Where a study stands."""

from typing import Any

from cxr.errors import CxrError
from cxr.process.cores import describe_cpu, means_the_cpu
from cxr.promotion.standing import standing
from cxr.services.dvc import pipeline
from cxr.services.dvc.files import CODE, data_version
from cxr.stages.code import outdated_stages
from cxr.study import Study
from cxr.study.schedule_state import schedule_state


def status(study: Study) -> dict[str, Any]:
    busy = study.is_busy
    changes = [] if busy else pipeline.changed(study, also=outdated_stages(study))
    return {
        "model": study.model_name,
        "data_version": data_version(study),
        "data_modified": pipeline.DATA in changes,
        "running": busy,
        "stale": None if busy else [stage for stage in changes if stage not in (pipeline.DATA, CODE)],
        "device": _device(study.settings.train.device),
        **standing(study),
        "schedule": schedule_state(study),
    }


def _device(setting: str | None) -> str:
    if means_the_cpu(setting):
        return describe_cpu()
    from cxr.networks.devices import choose_device, describe

    try:
        return describe(choose_device(setting))
    except CxrError:
        return f"{setting} (not available)"
