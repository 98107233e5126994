"""Train each recipe in each fold, and keep the model that is best on validation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from operator import attrgetter
from typing import TYPE_CHECKING

from cxr.guard.training import cached_guard
from cxr.labels.boxes import as_array
from cxr.labels.task import Targets
from cxr.networks.devices import choose_device, describe
from cxr.process.progress import logger
from cxr.recipes import backbones_in_use, chosen_recipes
from cxr.recipes.recipe import Recipe
from cxr.services.dask_cluster import dask_executor
from cxr.settings import TrainSettings
from cxr.stages.inputs import pixels_of
from cxr.stages.train_outputs import write_results
from cxr.study import Study, artifacts
from cxr.training.batches import NamedImages
from cxr.training.cross_fitting import cross_fit
from cxr.training.development_data import Development
from cxr.training.jobs import Workers
from cxr.training.results import Fit, RecipeResult

if TYPE_CHECKING:
    from cxr.networks.backbones import Backbone


def run(study: Study) -> None:
    settings, recipes = study.settings.train, chosen_recipes(study.settings)
    images = artifacts.DEVELOPMENT.read(study)
    pictures, groups = (images[column].to_numpy(str) for column in ("picture", "group"))
    targets = replace(Targets.of(images), boxes=as_array(images["boxes"]))
    named, fold = NamedImages(*pixels_of(study, images), targets, pictures, groups), images["fold"].to_numpy()
    backbones, count = _backbones(study), fold.max()
    with _workers(settings) as workers:
        caches = study.checkpoints, study.feature_cache, study.local / "sweep"
        folds = [
            Development(named[fold != number], named[fold == number], settings, backbones, workers, *caches)
            for number in range(1, count + 1)
        ]
        for (recipe, own), data in product(recipes.values(), folds):
            recipe.check(data, own)
        fits = cross_fit({name: partial(_fit, *own) for name, own in recipes.items()}, folds)
    val = named[fold > 0]
    models = sorted((RecipeResult(*own, val.targets) for own in fits.items()), key=attrgetter("merit"), reverse=True)
    guard = cached_guard(folds[0].train, folds[0].val, settings.seed, study.local / "guard")
    write_results(study, images, models, guard, val)


def _fit(recipe: Recipe, own: object, data: Development) -> list[Fit]:
    return recipe.fit(data, own)


def _backbones(study: Study) -> dict[str, "Backbone"]:
    """All are loaded now, so that one that cannot be had stops the run before any training."""
    if not (entries := backbones_in_use(study.settings)):
        return {}
    from cxr.networks.pretrained import load_pretrained  # timm is slow to import

    return {entry: load_pretrained(entry, study.home) for entry in entries}


@contextmanager
def _workers(settings: TrainSettings) -> Iterator[Workers]:
    if settings.scheduler is None:
        logger.info(f"Training on {describe(choose_device(settings.device))}")
        yield Workers(device=settings.device)
        return
    with dask_executor(settings.scheduler) as (executor, count):
        logger.info(f"Training on {count} Dask workers")
        yield Workers(executor, settings.device, at_once=count + 1)
