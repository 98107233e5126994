"""A pretrained backbone and a new head, trained together."""

import math
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import Field

from cxr.networks.architecture import PLACE_HEAD
from cxr.recipes.recipe import Recipe, RecipeSettings
from cxr.settings import Comparable, Count, Text

if TYPE_CHECKING:
    from cxr.networks.backbones import Backbone
    from cxr.training.development_data import Development
    from cxr.training.results import Fit

EPOCHS_ON_ONE_IMAGE = 425  # divided by the root of the number of images
FEWEST_EPOCHS, MOST_EPOCHS = 5, 40
FEWEST_STEPS = 100
LARGE_SET, HUGE_SET = 1000, 10_000
PLACE_HEAD_SPEED = 5
LARGE_BATCH_GAIN = 5 / 3


class Tuning(NamedTuple):
    """How one family of backbones learns. `lr` is for batches of 16."""

    lr: float
    head_speed: float = 1
    layer_decay: float = 1
    clip: float | None = None
    enough_epochs: int = MOST_EPOCHS
    frozen_layers: tuple[str, ...] = ()


# Batch norm keeps a network in range under large steps, which wipe out what one without it knows.
WITH_BATCH_NORM, WITHOUT_BATCH_NORM = Tuning(3e-4), Tuning(1e-4, head_speed=10, layer_decay=0.8, clip=1)
BY_FAMILY = {
    # Given longer, it learns a small set by heart, and does worse at other hospitals.
    "resnet": Tuning(3e-4, enough_epochs=15, frozen_layers=("conv1", "bn1", "layer1")),
    "efficientnet": Tuning(1e-3),
    "convnext": Tuning(2e-4, head_speed=5, layer_decay=0.9, clip=1),
    "dinov2": Tuning(1e-5, head_speed=100, layer_decay=0.8, clip=1),  # a ViT's rate ruins it in a short training
    "own": Tuning(3e-4, clip=1),
}


class FinetuneSettings(RecipeSettings):
    """The finetune recipe trains these two together. A review board treats another choice as a new device."""

    section = "finetune"
    backbone: Comparable[Text] = Field(
        "resnet18.tv_in1k",
        description="a timm name, weights/resnet50.ours.safetensors, networks.py:FUNCTION, or a cxr model folder",
    )
    head: Comparable[Annotated[Count, Field(le=PLACE_HEAD)]] = Field(
        PLACE_HEAD, description="1 to 16; 2 is linear, and 16 scores each place and learns from boxes"
    )
    input_size: Comparable[Annotated[Count, Field(ge=64, le=1024)] | None] = Field(
        None, description="pixels a side, from 64 to 1024; unset means 224 for most backbones"
    )
    normalise_detail: Comparable[bool] = Field(
        True, description="make every image equally sharp, whatever scanner made it"
    )


def _tuning_of(backbone: "Backbone") -> Tuning:
    if backbone.family == "resnet" and not backbone.has_batch_norm:
        return WITHOUT_BATCH_NORM
    return BY_FAMILY.get(backbone.family, WITH_BATCH_NORM if backbone.has_batch_norm else WITHOUT_BATCH_NORM)


def hyperparameters(images: int, backbone: "Backbone", head: int) -> dict[str, Any]:
    """The steps grow with the root of the number of training `images`, and never depend on the machine."""
    tuning = _tuning_of(backbone)
    batch_size, lr = (32, tuning.lr * LARGE_BATCH_GAIN) if images >= LARGE_SET else (16, tuning.lr)
    enough = max(tuning.enough_epochs, math.ceil(FEWEST_STEPS / math.ceil(images / batch_size)))
    epochs = min(max(round(EPOCHS_ON_ONE_IMAGE / math.sqrt(images)), FEWEST_EPOCHS), enough, MOST_EPOCHS)
    head_speed = max(tuning.head_speed, PLACE_HEAD_SPEED if head == PLACE_HEAD else 1)
    return {
        "epochs": epochs,
        "batch_size": batch_size,
        "augmentation": "wide",
        "mirror": True,
        "lr": round(lr, 7),
        "head_lr": round(lr * head_speed, 7) if head_speed > 1 else 0,
        "layer_decay": tuning.layer_decay,
        "clip": tuning.clip,
        "frozen_layers": tuning.frozen_layers if images < HUGE_SET else (),
    }


def fit(data: "Development", own: FinetuneSettings) -> list["Fit"]:
    backbone = data.backbones[own.backbone]
    defaults = hyperparameters(len(data.train.rows), backbone, own.head)
    return [data.fit_network(backbone.architecture(own.head, own.normalise_detail), backbone, **defaults)]


RECIPE = Recipe(fit, FinetuneSettings, backbones=lambda own: [own.backbone], side=lambda own: own.input_size)
