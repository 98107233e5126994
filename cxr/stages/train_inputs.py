"""Loading what a recipe starts from. All is loaded before any training, so that a fault costs no time."""

from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from cxr.errors import CxrError
from cxr.labels.finding_rules import Finding
from cxr.labels.task import Task
from cxr.model.folder import Ancestor, Preprocessing, lineage, read_spec
from cxr.model.predictor import Model
from cxr.networks.architecture import own_function
from cxr.networks.backbones import Backbone
from cxr.networks.classifier import weights_for
from cxr.networks.own_backbone import OwnBackbone
from cxr.recipes import Candidate
from cxr.stages.starting_models import ancestors_from, folder_of, is_model_folder, outputs_for, starting_folders
from cxr.study import Study
from cxr.training.reuse import TrainedNetwork

if TYPE_CHECKING:
    from cxr.networks.timm_backbone import TimmBackbone


@dataclass(frozen=True)
class Start:
    """Both maps are by the entry in `params.yaml`. An ensemble gives a backbone for each of its members."""

    backbones: dict[str, list[Backbone]]
    networks: dict[str, list[TrainedNetwork]]
    preprocessing: Preprocessing
    ancestors: list[Ancestor]

    def backbones_of_fold(self, number: int) -> dict[str, Backbone]:
        return {entry: members[(number - 1) % len(members)] for entry, members in self.backbones.items()}


def start_of(study: Study, candidate: Candidate, findings: list[Finding]) -> Start:
    recipe, own, train = candidate
    ancestors, side = ancestors_from(study, starting_folders(study, candidate)), recipe.side(own)
    folders = {entry: folder_of(study, entry) for entry in recipe.models(own)}
    sides = [side or 0, *(read_spec(folder).preprocessing.stored_side for folder in folders.values())]
    return Start(
        backbones={entry: _backbones(study, entry, side, train.seed) for entry in recipe.backbones(own)},
        networks={entry: _networks(folder, Task(study.settings.task), findings) for entry, folder in folders.items()},
        preprocessing=Preprocessing.at(max(sides)),
        ancestors=ancestors,
    )


def _networks(folder: Path, task: Task, findings: list[Finding]) -> list[TrainedNetwork]:
    model = Model(folder, "cpu")
    outputs = outputs_for(model.spec, task, findings)
    return [
        TrainedNetwork(member.architecture, weights_for(network, outputs, model.spec.outputs))
        for member, network in zip(model.spec.members, model.networks.members, strict=True)
    ]


def _backbones(study: Study, entry: str, side: int | None, seed: int) -> list[Backbone]:
    if function := own_function(entry):
        with chdir(study.home):  # a DVC experiment runs in a copy, which lacks any files that the function loads
            return [OwnBackbone.of(folder_of(study, function.file), function.name, side, seed)]
    from cxr.networks.pretrained import load_pretrained  # timm is slow to import

    backbones = (
        _tuned(folder_of(study, entry)) if is_model_folder(study, entry) else [load_pretrained(entry, study.home)]
    )
    try:
        for backbone in backbones:
            backbone.resize(side)
        with torch.no_grad():
            backbone(torch.zeros(1, 1, backbone.input_side, backbone.input_side))
    except (RuntimeError, AssertionError) as error:
        raise CxrError(f"{entry} cannot take images of {side} pixels. Change finetune.input_size.") from error
    return list(backbones)


def _tuned(folder: Path) -> list["TimmBackbone"]:
    from cxr.networks.timm_backbone import TUNED_BY, TimmBackbone

    model, name = Model(folder, "cpu"), lineage(folder)[0].name
    backbones = [last for member in model.networks.members if isinstance(last := member.features[-1], TimmBackbone)]
    if not backbones:
        raise CxrError(f"The model in {folder} is a {model.spec.architecture}, and has no timm backbone. Give another.")
    for backbone in backbones:
        backbone.name = backbone.name.partition(TUNED_BY)[0] + TUNED_BY + name
        backbone.to(memory_format=torch.contiguous_format)
    return backbones
