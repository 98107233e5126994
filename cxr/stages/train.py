"""Train each recipe, and keep the model that is best on validation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pandas as pd
from joblib import Parallel, delayed

from cxr.guard.training import cached_guard
from cxr.labels.task import Targets
from cxr.networks.devices import choose_device, describe
from cxr.process.progress import logger
from cxr.recipes import backbones_in_use, chosen_recipes
from cxr.services.dask_cluster import dask_executor
from cxr.settings import TrainSettings
from cxr.stages.inputs import pixels_of
from cxr.stages.train_outputs import write_results
from cxr.study import Study, artifacts
from cxr.training.batches import NamedImages
from cxr.training.development_data import Development
from cxr.training.jobs import Workers
from cxr.training.results import RecipeResult

if TYPE_CHECKING:
    from cxr.networks.backbones import Backbone


def run(study: Study) -> None:
    settings, recipes = study.settings.train, chosen_recipes(study.settings)
    images = artifacts.DEVELOPMENT.read(study)
    train, val = (_named(study, images[images["split"] == split]) for split in ("train", "val"))
    backbones = _backbones(study)
    with _workers(settings) as workers:
        caches = study.checkpoints, study.feature_cache, study.local / "sweep"
        data = Development(train, val, settings, backbones, workers, *caches)
        for recipe, own in recipes.values():
            recipe.check(data, own)
        # With Dask these threads only hand out work and wait.
        threads = Parallel(len(recipes) if settings.scheduler else 1, backend="threading")
        members = threads(delayed(recipe.fit)(data, own) for recipe, own in recipes.values())
    models = [RecipeResult(name, fits, val.targets) for name, fits in zip(recipes, members, strict=True)]
    models.sort(key=lambda model: model.merit, reverse=True)
    write_results(study, images, models, cached_guard(train, val, settings.seed, study.local / "guard"), val)


def _named(study: Study, images: pd.DataFrame) -> NamedImages:
    pictures, groups = (images[column].to_numpy(str) for column in ("picture", "group"))
    return NamedImages(*pixels_of(study, images), Targets.of(images), pictures, groups)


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
