"""Every head on every frozen backbone, cross-validated inside the training split. The best is refitted."""

from typing import Annotated

from pydantic import Field

from cxr.recipes.recipe import Recipe, RecipeSettings
from cxr.settings import HeadNumber, Number, Several, Text

BACKBONES = [
    "vgg16.tv_in1k",
    "resnet18.a1_in1k",
    "resnet34.a1_in1k",
    "resnet50.a1_in1k",
    "densenet121.tv_in1k",
    "densenet201.tv_in1k",
    "inception_v3.tv_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0.ra_in1k",
    "tf_efficientnetv2_s.in21k_ft_in1k",
    "convnext_tiny.fb_in1k",
    "vit_small_patch14_dinov2.lvd142m",
    "vit_base_patch16_224.augreg2_in21k_ft_in1k",
]


class SweepSettings(RecipeSettings):
    """The sweep recipe tries every head on every frozen backbone. tb-vgg16 takes only the folds from here."""

    section = "sweep"
    backbones: Several[Text] = Field(
        BACKBONES, description="timm names, or files such as weights/resnet50.ours.safetensors"
    )
    heads: Several[HeadNumber] = Field(list(range(1, 16)))
    folds: Annotated[int, Field(ge=2, le=20), Number] = 5


RECIPE = Recipe(
    lambda data, own: [data.sweep(own.backbones, own.heads, own.folds).run(data.workers)],
    SweepSettings,
    backbones=lambda own: own.backbones,
    check=lambda data, own: data.sweep(own.backbones, own.heads, own.folds),
)
