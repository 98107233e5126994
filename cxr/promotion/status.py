"""Where a study stands."""

from typing import Any

from cxr.errors import CxrError
from cxr.integrations import dvc_repo
from cxr.integrations.dvc_files import data_version
from cxr.integrations.mlflow_store import has_store
from cxr.integrations.registry import Registry
from cxr.promotion.log import DecisionLog
from cxr.schedule_state import schedule_state
from cxr.stages.staleness import stale_stages
from cxr.study import Study
from cxr.training.devices import choose_device, describe


def status(study: Study) -> dict[str, Any]:
    """`verdict` is that of the challenger's last review, or else of the champion's."""
    try:
        device = describe(choose_device(study.settings.train.device))
    except CxrError:
        device = f"{study.settings.train.device} (not available)"
    busy = study.is_busy
    changes = set() if busy else dvc_repo.changed(study)
    champion = challenger = version = verdict = None
    if has_store(study):
        with Registry.of(study) as registry:
            log = DecisionLog(registry)
            champion, challenger = log.champion, log.challenger
            version = challenger or champion
            verdict = registry.verdict(version) if version else None
    return {
        "model": study.model_name,
        "data_version": data_version(study),
        "data_modified": dvc_repo.DATA in changes,
        "running": busy,
        "stale": None if busy else stale_stages(study, changes),
        "device": device,
        "champion": champion,
        "challenger": challenger,
        "verdict": verdict,
        "verdict_on": version,
        "schedule": schedule_state(study),
    }
