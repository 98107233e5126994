"""Making the study's current model a version of its registered model."""

from cxr.inference.model_folder import read_spec
from cxr.integrations.registry import Registry
from cxr.integrations.tracking import track_candidate, track_training
from cxr.promotion.log import DecisionLog


def register_candidate(registry: Registry) -> int:
    """Tracks the outputs again first, which covers pulled outputs and an earlier outage."""
    study = registry.study
    spec = read_spec(study.model)
    log = DecisionLog(registry)
    track_training(study)
    version = registry.register(track_candidate(study), spec)
    if not log.last_on(version):
        registry.point("challenger", version)
    return version
