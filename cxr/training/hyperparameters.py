"""The settings of one training. A recipe gives their defaults, and `train.*` overrides them."""

from dataclasses import dataclass, fields, replace
from typing import TypeVar

from cxr.settings import TrainSettings


@dataclass(frozen=True)
class Hyperparameters:
    """Of a network that is trained whole."""

    epochs: int
    batch_size: int
    lr: float
    patience: int | None = None  # without it, training runs to its end and keeps the last epoch
    head_lr: float = 0  # the head learns at this or at `lr`, whichever is higher
    layer_decay: float = 1  # each layer's rate, as a share of the next one's
    frozen_layers: tuple[str, ...] = ()  # of the backbone
    clip: float | None = None  # the gradient's greatest length
    weight_decay: float = 0.01
    seed: int = 0
    precision: str = "auto"
    augmentation: str = "strong"
    mirror: bool = False


@dataclass(frozen=True)
class FrozenHyperparameters:
    """Of heads on frozen backbones. The defaults are those of the tuberculosis study."""

    backbones: list[str]
    heads: list[int]
    folds: int
    epochs: int = 15
    batch_size: int = 128
    lr: float = 1e-3
    seed: int = 0
    precision: str = "auto"


Either = TypeVar("Either", Hyperparameters, FrozenHyperparameters)


def overridden(defaults: Either, train: TrainSettings) -> Either:
    return replace(defaults, **train.model_dump(include={own.name for own in fields(defaults)}, exclude_none=True))
