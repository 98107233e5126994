"""A pretrained backbone and a new head, trained together."""

import math
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from cxr.networks.architecture import PLACE_HEAD, Architecture
from cxr.recipes.recipe import Recipe, RecipeSettings
from cxr.settings import Count, Text

if TYPE_CHECKING:
    from cxr.training.development_data import Development
    from cxr.training.results import Fit

EPOCHS_ON_ONE_IMAGE = 425  # divided by the root of the number of images
FEWEST_EPOCHS, MOST_EPOCHS = 5, 40
LARGE_SET = 1000
PLACE_HEAD_SPEED = 5


class FinetuneSettings(RecipeSettings):
    """The finetune recipe trains these two together. A review board treats another choice as a new device."""

    section = "finetune"
    backbone: Text = Field(
        "resnet18.tv_in1k",
        description="a timm name, a file such as weights/resnet50.ours.safetensors, or a cxr model folder",
    )
    head: Annotated[Count, Field(le=PLACE_HEAD)] = Field(
        2, description="1 to 16; 2 is linear, and 16 scores each place and learns from boxes"
    )
    input_size: Annotated[Count, Field(ge=64, le=1024)] | None = Field(
        None, description="pixels a side, from 64 to 1024; unset means 224 for most backbones"
    )


def hyperparameters(images: int, has_batch_norm: bool) -> dict[str, Any]:
    """The steps grow with the root of the number of training `images`, and never depend on the machine."""
    epochs = min(max(round(EPOCHS_ON_ONE_IMAGE / math.sqrt(images)), FEWEST_EPOCHS), MOST_EPOCHS)
    batch_size, lr = (32, 5e-4) if images >= LARGE_SET else (16, 3e-4)
    # Batch norm keeps a network in range under large steps, which wipe out what a transformer knows.
    # At a transformer's low rate, a new head would hardly move.
    rates = {"lr": lr} if has_batch_norm else {"lr": lr / 10, "head_speed": 30}
    return {"epochs": epochs, "batch_size": batch_size, "augmentation": "wide", **rates}


def fit(data: "Development", own: FinetuneSettings) -> list["Fit"]:
    backbone = data.backbones[own.backbone]
    defaults = hyperparameters(len(data.train.rows), backbone.has_batch_norm)
    if own.head == PLACE_HEAD:
        defaults.setdefault("head_speed", PLACE_HEAD_SPEED)
    return [data.fit_network(Architecture(backbone.name, own.head, own.input_size), backbone, **defaults)]


RECIPE = Recipe(fit, FinetuneSettings, backbones=lambda own: [own.backbone], side=lambda own: own.input_size)
