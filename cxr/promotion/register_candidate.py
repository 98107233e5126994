"""Making the study's current model a version of its registered model, with a commit that can bring it back."""

from cxr.model.folder import read_spec
from cxr.networks.architecture import own_function
from cxr.promotion.decision_log import reconciled_log
from cxr.recipes import backbones_in_use
from cxr.services import git
from cxr.services.mlflow.registry import Registry
from cxr.services.mlflow.tracking import track_candidate, track_training
from cxr.study import Study, artifacts

# What DVC and cxr need to find a version's data and settings. All else is as the user last committed it.
STATE = ["params.yaml", "dvc.yaml", "dvc.lock", "code.yaml", "data/raw.dvc", "data/key.dvc"]
STATE += [artifact.path for artifact in artifacts.copied_to("git")]


def register_candidate(study: Study, registry: Registry) -> int:
    """Tracks the outputs again first, which covers pulled outputs and an earlier outage."""
    spec = read_spec(artifacts.MODEL.at(study))
    log = reconciled_log(study, registry)
    track_training(study)

    def commit() -> str:
        study.require_same_settings()
        files = [name for name in [*STATE, *_own_code(study)] if (study.root / name).is_file()]
        return git.commit_aside(study.root, files, f"Record the data and settings of a version of {study.model_name}")

    version = registry.register(track_candidate(study), spec, commit)
    if (made := registry.commit(version)) and git.has_commit(study.root, made):
        # The hash keeps apart the versions of two stores, which may share a number.
        git.tag(study.root, f"{study.model_name}/v{version}-{made[:7]}", made)
    if not log.last_on(version):
        registry.point("challenger", version)
    return version


def _own_code(study: Study) -> list[str]:
    """The files of the user's own architectures, as far as they lie in the study."""
    functions = filter(None, map(own_function, backbones_in_use(study.settings)))
    files = ((study.root / function.file).resolve() for function in functions)
    return [str(file.relative_to(study.root)) for file in files if file.is_relative_to(study.root)]
