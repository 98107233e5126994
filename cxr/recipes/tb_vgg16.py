"""The tuberculosis study's best model: a sweep of one head on a frozen VGG16, so there is nothing to compare."""

from dataclasses import replace

from cxr.networks.architecture import PUBLISHED_BACKBONE, PUBLISHED_HEAD
from cxr.recipes.recipe import Recipe
from cxr.recipes.sweep import SweepSettings

ONLY = [PUBLISHED_BACKBONE], [PUBLISHED_HEAD]
RECIPE = Recipe(
    lambda data, own: [replace(data.sweep(*ONLY, own.folds).run(data.workers), trials=[])],
    SweepSettings,
    backbones=lambda _: [PUBLISHED_BACKBONE],
    check=lambda data, own: data.sweep(*ONLY, own.folds),
)
