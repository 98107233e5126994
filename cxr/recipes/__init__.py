"""The ways to train a model. Each is one module here, and `docs/recipes.md` shows how to add one."""

from importlib import import_module
from typing import Any

from cxr.recipes.recipe import Recipe
from cxr.settings import Settings

NAMES = ["finetune", "pneumonia-cnn", "covid-cnn", "tb-vgg16", "sweep", "recalibrate"]  # the first is the default

RECIPES: dict[str, Recipe] = {name: import_module(f"{__name__}.{name.replace('-', '_')}").RECIPE for name in NAMES}
SECTIONS = {recipe.settings.section: recipe.settings for recipe in RECIPES.values() if recipe.settings}


def chosen_recipes(settings: Settings) -> dict[str, tuple[Recipe, Any]]:
    """Those of `train.recipes`, each with its own settings."""
    chosen = {name: RECIPES[name] for name in settings.train.recipes}
    return {name: (own, own.settings and getattr(settings, own.settings.section)) for name, own in chosen.items()}


def sections_in_use(settings: Settings) -> set[str]:
    return {own.section for _, own in chosen_recipes(settings).values() if own}


def backbones_in_use(settings: Settings) -> list[str]:
    """As `params.yaml` gives them: timm names, files and model folders."""
    return list({entry: 0 for recipe, own in chosen_recipes(settings).values() for entry in recipe.backbones(own)})
