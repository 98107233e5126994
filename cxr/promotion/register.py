"""Making the study's current model a version of its registered model, with a commit that can bring it back."""

from cxr.inference.model_folder import read_spec
from cxr.integrations import git
from cxr.integrations.registry import Registry
from cxr.integrations.tracking import track_candidate, track_training
from cxr.promotion.log import DecisionLog

# What DVC and cxr need to find a version's data and settings. All else is as the user last committed it.
STATE = ["params.yaml", "dvc.yaml", "dvc.lock", "code.yaml", "data/raw.dvc", "data/key.dvc", "outputs/metrics.json"]


def register_candidate(registry: Registry) -> int:
    """Tracks the outputs again first, which covers pulled outputs and an earlier outage."""
    study = registry.study
    spec = read_spec(study.model)
    log = DecisionLog(registry)
    track_training(study)

    def commit() -> str:
        study.require_same_settings()
        files = [name for name in STATE if (study.root / name).is_file()]
        return git.commit_aside(study.root, files, f"Record the data and settings of a version of {study.model_name}")

    version = registry.register(track_candidate(study), spec, commit)
    if (made := registry.commit(version)) and git.has_commit(study.root, made):
        # The hash keeps apart the versions of two stores, which may share a number.
        git.tag(study.root, f"{study.model_name}/v{version}-{made[:7]}", made)
    if not log.last_on(version):
        registry.point("challenger", version)
    return version
