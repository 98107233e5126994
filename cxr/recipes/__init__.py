"""The ways to train a model. Each is one module here, and `docs/recipes.md` shows how to add one."""

from collections.abc import Iterator
from importlib import import_module
from itertools import islice, product
from typing import Any, NamedTuple

from cxr.recipes.recipe import Recipe
from cxr.settings import Section, Settings, TrainSettings

NAMES = ["finetune", "pneumonia-cnn", "covid-cnn", "tb-vgg16", "sweep", "recalibrate"]  # the first is the default

RECIPES: dict[str, Recipe] = {name: import_module(f"{__name__}.{name.replace('-', '_')}").RECIPE for name in NAMES}
SECTIONS = {recipe.settings.section: recipe.settings for recipe in RECIPES.values() if recipe.settings}
MOST_CANDIDATES = 24  # the weights of all are held in memory until the best is known


class Candidate(NamedTuple):
    """A recipe with one value for each setting."""

    recipe: Recipe
    own: Any
    train: TrainSettings


def candidates(settings: Settings) -> dict[str, Candidate]:
    """Each of `train.recipes` with each combination of the settings that are lists, under a name that says which."""
    return dict(_each_candidate(settings))


def require_few_candidates(settings: Settings) -> Settings:
    if next(islice(_each_candidate(settings), MOST_CANDIDATES, None), None):
        raise ValueError(f"its recipes and lists of settings make more than {MOST_CANDIDATES} combinations to compare")
    return settings


def _each_candidate(settings: Settings) -> Iterator[tuple[str, Candidate]]:
    for name in settings.train.recipes:
        recipe = RECIPES[name]
        for own, own_words in (
            _combinations(getattr(settings, recipe.settings.section)) if recipe.settings else [(None, [])]
        ):
            for train, words in _combinations(settings.train) if recipe.trains else [(settings.train, [])]:
                yield " ".join([name, *own_words, *words]), Candidate(recipe, own, train)


def _combinations(section: Section) -> Iterator[tuple[Any, list[str]]]:
    for values in product(*section.alternatives.values()):
        choice = dict(zip(section.alternatives, values, strict=True))
        yield section.model_copy(update=choice), [f"{key}={value}" for key, value in choice.items()]


def sections_in_use(settings: Settings) -> set[str]:
    return {own.section for _, own, _ in candidates(settings).values() if own}


def backbones_in_use(settings: Settings) -> list[str]:
    """As `params.yaml` gives them: timm names, files and model folders."""
    return list({entry: 0 for recipe, own, _ in candidates(settings).values() for entry in recipe.backbones(own)})
