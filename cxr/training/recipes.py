"""How each recipe trains unless `train.*` says otherwise."""

from dataclasses import dataclass, fields, replace
from typing import TypeVar

from cxr.config import RecipeName, Settings, SweepSettings, TrainSettings

PUBLISHED_BACKBONE, PUBLISHED_HEAD = "vgg16.tv_in1k", 11


@dataclass(frozen=True)
class Recipe:
    """A network trained whole. Neither CNN's paper gives settings: these are ours."""

    architecture: str
    epochs: int
    batch_size: int
    lr: float
    patience: int | None  # without it, training runs to its end and keeps the last epoch
    head_speed: float = 1  # the head's rate, as a multiple of `lr`
    weight_decay: float = 0.01
    seed: int = 0
    precision: str = "auto"
    augmentation: str = "strong"
    mirror: bool = False


@dataclass(frozen=True, kw_only=True)
class FinetuneRecipe(Recipe):
    """A pretrained backbone and a new head, trained together."""

    backbone: str
    head: int


@dataclass(frozen=True)
class FrozenRecipe:
    """Heads on frozen backbones, with the settings of the tuberculosis study."""

    backbones: list[str]
    heads: list[int]
    folds: int
    epochs: int = 15
    batch_size: int = 128
    lr: float = 1e-3
    seed: int = 0
    precision: str = "auto"


AnyRecipe = TypeVar("AnyRecipe", bound=Recipe | FrozenRecipe)


def resolve(name: RecipeName, train: TrainSettings, sweep: SweepSettings) -> Recipe | FrozenRecipe:
    """For each recipe but `finetune`, whose settings depend on its backbone and its data."""
    recipes: dict[RecipeName, Recipe | FrozenRecipe] = {
        "pneumonia-cnn": Recipe("pneumonia-cnn", epochs=12, batch_size=32, lr=1e-3, patience=6),
        "covid-cnn": Recipe("covid-cnn", epochs=20, batch_size=16, lr=5e-4, patience=10),
        "tb-vgg16": FrozenRecipe([PUBLISHED_BACKBONE], [PUBLISHED_HEAD], sweep.folds),
        "sweep": FrozenRecipe(sweep.backbones, sweep.heads, sweep.folds),
    }
    return overridden(recipes[name], train)


def overridden(recipe: AnyRecipe, train: TrainSettings) -> AnyRecipe:
    own = {setting.name for setting in fields(recipe)}
    return replace(recipe, **train.model_dump(include=own, exclude_none=True))


def sections_in_use(settings: Settings) -> set[str]:
    """Those of `params.yaml` that only some recipes read."""
    read_by = {"finetune": "finetune", "sweep": "sweep", "tb-vgg16": "sweep"}
    return {read_by[name] for name in settings.train.recipes if name in read_by}


def backbones_in_use(settings: Settings) -> list[str]:
    """As `params.yaml` gives them: timm names and files."""
    needs = {
        "finetune": [settings.finetune.backbone],
        "sweep": settings.sweep.backbones,
        "tb-vgg16": [PUBLISHED_BACKBONE],
    }
    return list(dict.fromkeys(entry for name in settings.train.recipes for entry in needs.get(name, [])))
