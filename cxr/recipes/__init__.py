"""The ways to train a model. Each is one module here, and `docs/recipes.md` shows how to add one."""

from importlib import import_module
from itertools import product
from typing import Any, NamedTuple

from cxr.recipes.recipe import Recipe
from cxr.settings import Section, Settings, TrainSettings

NAMES = ["finetune", "pneumonia-cnn", "covid-cnn", "tb-vgg16", "sweep", "recalibrate"]  # the first is the default

RECIPES: dict[str, Recipe] = {name: import_module(f"{__name__}.{name.replace('-', '_')}").RECIPE for name in NAMES}
SECTIONS = {recipe.settings.section: recipe.settings for recipe in RECIPES.values() if recipe.settings}


class Candidate(NamedTuple):
    """A recipe with one value for each setting."""

    recipe: Recipe
    own: Any
    train: TrainSettings


def candidates(settings: Settings) -> dict[str, Candidate]:
    """Each of `train.recipes` with each combination of the settings that are lists, under a name that says which."""
    found = {}
    for name in settings.train.recipes:
        recipe = RECIPES[name]
        section = getattr(settings, recipe.settings.section) if recipe.settings else None
        for (own, own_words), (train, words) in product(_combinations(section), _combinations(settings.train)):
            found[" ".join([name, *own_words, *words])] = Candidate(recipe, own, train)
    return found


def _combinations(section: Section | None) -> list[tuple[Any, list[str]]]:
    lists = section.alternatives if section else {}
    choices = (dict(zip(lists, values, strict=True)) for values in product(*lists.values()))
    return [
        (section and section.model_copy(update=choice), [f"{key}={value}" for key, value in choice.items()])
        for choice in choices
    ]


def sections_in_use(settings: Settings) -> set[str]:
    return {own.section for _, own, _ in candidates(settings).values() if own}


def backbones_in_use(settings: Settings) -> list[str]:
    """As `params.yaml` gives them: timm names, files and model folders."""
    return list({entry: 0 for recipe, own, _ in candidates(settings).values() for entry in recipe.backbones(own)})
