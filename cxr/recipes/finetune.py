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
LARGE_SET = 1000
PLACE_HEAD_SPEED = 5
LARGE_BATCH_GAIN = 5 / 3


class Rates(NamedTuple):
    """For batches of 16."""

    lr: float
    head_speed: float = 1
    layer_decay: float = 1
    clip: float | None = None


# Batch norm keeps a network in range under large steps, which wipe out what one without it knows.
WITH_BATCH_NORM, WITHOUT_BATCH_NORM = Rates(3e-4), Rates(1e-4, head_speed=10, layer_decay=0.8, clip=1)
BY_FAMILY = {
    "efficientnet": Rates(1e-3),
    "convnext": Rates(2e-4, head_speed=5, layer_decay=0.9, clip=1),
    "dinov2": Rates(1e-5, head_speed=100, layer_decay=0.8, clip=1),  # a ViT's rate ruins it in a short training
    "own": Rates(3e-4, clip=1),
}


class FinetuneSettings(RecipeSettings):
    """The finetune recipe trains these two together. A review board treats another choice as a new device."""

    section = "finetune"
    backbone: Comparable[Text] = Field(
        "resnet18.tv_in1k",
        description="a timm name, weights/resnet50.ours.safetensors, networks.py:FUNCTION, or a cxr model folder",
    )
    head: Comparable[Annotated[Count, Field(le=PLACE_HEAD)]] = Field(
        2, description="1 to 16; 2 is linear, and 16 scores each place and learns from boxes"
    )
    input_size: Comparable[Annotated[Count, Field(ge=64, le=1024)] | None] = Field(
        None, description="pixels a side, from 64 to 1024; unset means 224 for most backbones"
    )


def hyperparameters(images: int, backbone: "Backbone", head: int) -> dict[str, Any]:
    """The steps grow with the root of the number of training `images`, and never depend on the machine."""
    epochs = min(max(round(EPOCHS_ON_ONE_IMAGE / math.sqrt(images)), FEWEST_EPOCHS), MOST_EPOCHS)
    family = "dinov2" if "dinov2" in backbone.name else backbone.family
    rates = BY_FAMILY.get(family, WITH_BATCH_NORM if backbone.has_batch_norm else WITHOUT_BATCH_NORM)
    batch_size, lr = (32, rates.lr * LARGE_BATCH_GAIN) if images >= LARGE_SET else (16, rates.lr)
    head_speed = max(rates.head_speed, PLACE_HEAD_SPEED if head == PLACE_HEAD else 1)
    return {
        "epochs": epochs,
        "batch_size": batch_size,
        "augmentation": "wide",
        "lr": round(lr, 7),
        "head_lr": round(lr * head_speed, 7) if head_speed > 1 else 0,
        "layer_decay": rates.layer_decay,
        "clip": rates.clip,
    }


def fit(data: "Development", own: FinetuneSettings) -> list["Fit"]:
    backbone = data.backbones[own.backbone]
    defaults = hyperparameters(len(data.train.rows), backbone, own.head)
    return [data.fit_network(backbone.architecture(own.head), backbone, **defaults)]


RECIPE = Recipe(fit, FinetuneSettings, backbones=lambda own: [own.backbone], side=lambda own: own.input_size)
