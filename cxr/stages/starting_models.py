"""The cxr models that a study's recipes start from."""

from pathlib import Path

from cxr.cohort.records import Records
from cxr.errors import CxrError
from cxr.labels.finding_rules import Finding
from cxr.labels.task import Task
from cxr.model.folder import SPEC, Ancestor, ModelSpec, lineage, read_spec
from cxr.networks.architecture import own_function
from cxr.networks.chest_encoders import CHEST_ENCODERS
from cxr.process.progress import logger
from cxr.recipes import Candidate, candidates
from cxr.settings import WEIGHTS_SUFFIX
from cxr.study import Study


def folder_of(study: Study, entry: str) -> Path:
    return (study.home / Path(entry).expanduser()).resolve()


def file_of(study: Study, backbone: str) -> Path | None:
    """Of a backbone that is the user's own weights or function."""
    if function := own_function(backbone):
        return folder_of(study, function.file)
    return folder_of(study, backbone) if backbone.endswith(WEIGHTS_SUFFIX) else None


def is_model_folder(study: Study, backbone: str) -> bool:
    is_other = file_of(study, backbone) or backbone in CHEST_ENCODERS
    return not is_other and ("/" in backbone or (folder_of(study, backbone) / SPEC).is_file())


def starting_folders(study: Study, only: Candidate | None = None) -> list[Path]:
    entries = []
    for recipe, own, _ in [only] if only else candidates(study.settings).values():
        entries += [*recipe.models(own), *(entry for entry in recipe.backbones(own) if is_model_folder(study, entry))]
    return list(dict.fromkeys(folder_of(study, entry) for entry in entries))


def ancestors_from(study: Study, folders: list[Path]) -> list[Ancestor]:
    if any(folder.is_relative_to((study.home / "outputs").resolve()) for folder in folders):
        raise CxrError(
            "A study cannot start from its own outputs, which each run replaces. "
            "Give a copy of the model: cxr export --folder DIR"
        )
    ancestors = {ancestor.digest: ancestor for folder in folders for ancestor in lineage(folder)}.values()
    withdrawn = set(Records.read(study.raw).withdrawn["fingerprint"]) if ancestors else set()
    if tainted := [ancestor.name for ancestor in ancestors if withdrawn.intersection(ancestor.seen)]:
        raise CxrError(
            f"The model {tainted[0]} has seen a patient who has since withdrawn, so no new model may start from it. "
            "Start from other weights, with train.recipes and finetune.backbone."
        )
    return list(ancestors)


def outputs_for(spec: ModelSpec, task: Task, findings: list[Finding]) -> list[int]:
    """Which of a model's outputs gives each of these findings."""
    places = {finding.name: at for finding, at in task.matching(spec.finding_names).items()}
    if lacking := [finding.name for finding in findings if finding.name not in places]:
        raise CxrError(
            f"That model does not report {', '.join(lacking)}, only {', '.join(spec.finding_names)}. "
            "Name only those in this study's task, or train on from that model with finetune.backbone."
        )
    return [spec.findings[places[finding.name]].output for finding in findings]


def check_before_recalibrating(study: Study, folder: Path) -> None:
    """What can be told before `params.yaml` is changed."""
    ancestors_from(study, [folder])
    spec, task = read_spec(folder), Task(study.settings.task)
    places = task.matching(spec.finding_names)
    outputs_for(spec, task, list(places) or task.findings)
    for finding, at in places.items():
        if not finding.is_named_by(name := spec.finding_names[at]):
            logger.warning(f"that model was trained to find {name}, and this study looks for {finding.name}.")
