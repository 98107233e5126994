"""How each recipe trains unless `train.*` says otherwise."""

from dataclasses import dataclass, fields, replace

from cxr.config import RecipeName, SweepSettings, TrainSettings

PUBLISHED_BACKBONE, PUBLISHED_HEAD = "vgg16.tv_in1k", 11


@dataclass(frozen=True)
class Recipe:
    """A network trained whole. Neither CNN's paper gives settings: these are ours."""

    architecture: str
    epochs: int
    batch_size: int
    lr: float
    patience: int
    weight_decay: float = 0.01
    seed: int = 0
    precision: str = "auto"
    augmentation: str = "strong"
    mirror: bool = False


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


def resolve(name: RecipeName, train: TrainSettings, sweep: SweepSettings) -> Recipe | FrozenRecipe:
    recipes: dict[RecipeName, Recipe | FrozenRecipe] = {
        "pneumonia-cnn": Recipe("pneumonia-cnn", epochs=12, batch_size=32, lr=1e-3, patience=6),
        "covid-cnn": Recipe("covid-cnn", epochs=20, batch_size=16, lr=5e-4, patience=10),
        "tb-vgg16": FrozenRecipe([PUBLISHED_BACKBONE], [PUBLISHED_HEAD], sweep.folds),
        "sweep": FrozenRecipe(sweep.backbones, sweep.heads, sweep.folds),
    }
    own = {setting.name for setting in fields(recipes[name])}
    return replace(recipes[name], **train.model_dump(include=own, exclude_none=True))
