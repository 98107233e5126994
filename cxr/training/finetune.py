"""Fine-tuning: how long and how fast a pretrained backbone learns, and the network that it starts from."""

import copy
import math

from torch import nn

from cxr.config import TrainSettings
from cxr.models import architecture_name
from cxr.models.backbones import Backbone, BackboneClassifier
from cxr.models.heads import Head
from cxr.training.recipes import FinetuneRecipe, overridden

EPOCHS_ON_ONE_IMAGE = 425  # divided by the root of the number of images
FEWEST_EPOCHS, MOST_EPOCHS = 5, 40
LARGE_SET = 1000


def finetune_recipe(backbone: Backbone, head: int, images: int, train: TrainSettings) -> FinetuneRecipe:
    """The steps grow with the root of the number of training `images`, and never depend on the machine."""
    epochs = min(max(round(EPOCHS_ON_ONE_IMAGE / math.sqrt(images)), FEWEST_EPOCHS), MOST_EPOCHS)
    batch_size, lr = (32, 5e-4) if images >= LARGE_SET else (16, 3e-4)
    # Batch norm keeps a network in range under large steps, which wipe out what a transformer knows.
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules())
    recipe = FinetuneRecipe(
        architecture_name(backbone.name, head),
        epochs,
        batch_size,
        lr if has_batch_norm else lr / 10,
        patience=None,
        head_speed=1 if has_batch_norm else 30,  # at the backbone's low rate a new head hardly moves
        augmentation="wide",
        backbone=backbone.name,
        head=head,
    )
    return overridden(recipe, train)


def with_new_head(backbone: Backbone, pattern: int) -> BackboneClassifier:
    """Of a copy, since a sweep may share the backbone."""
    head = Head(pattern, backbone.width)
    # So the first steps move the head alone, and no random output disturbs the pretrained features.
    nn.init.zeros_(head.layers[-1].get_parameter("weight"))
    return BackboneClassifier(copy.deepcopy(backbone), head)
