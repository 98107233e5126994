"""Where a study stands."""

from typing import Any

from cxr.errors import CxrError
from cxr.networks.devices import choose_device, describe
from cxr.promotion.decision_log import reconciled_log
from cxr.services.dvc import pipeline
from cxr.services.dvc.files import CODE, data_version
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.store import has_store
from cxr.stages.code import outdated_stages
from cxr.study import Study
from cxr.study.schedule_state import schedule_state


def status(study: Study) -> dict[str, Any]:
    """`verdict` is that of the challenger's last review, or else of the champion's."""
    try:
        device = describe(choose_device(study.settings.train.device))
    except CxrError:
        device = f"{study.settings.train.device} (not available)"
    busy = study.is_busy
    changes = [] if busy else pipeline.changed(study, also=outdated_stages(study))
    champion = challenger = version = verdict = None
    if has_store(study):
        with Registry.of(study) as registry:
            log = reconciled_log(study, registry)
            champion, challenger = log.champion, log.challenger
            version = challenger or champion
            verdict = registry.verdict(version) if version else None
    return {
        "model": study.model_name,
        "data_version": data_version(study),
        "data_modified": pipeline.DATA in changes,
        "running": busy,
        "stale": None if busy else [stage for stage in changes if stage not in (pipeline.DATA, CODE)],
        "device": device,
        "champion": champion,
        "challenger": challenger,
        "verdict": verdict,
        "verdict_on": version,
        "schedule": schedule_state(study),
    }
