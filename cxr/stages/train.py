"""Train each recipe in each fold, and keep the model that is best on validation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter

import pandas as pd

from cxr.guard.training import cached_guard
from cxr.labels.boxes import as_array
from cxr.labels.task import Targets, Task
from cxr.model.folder import Preprocessing
from cxr.networks.devices import choose_device, describe
from cxr.process.progress import logger
from cxr.recipes import Candidate, candidates
from cxr.services.dask_cluster import dask_executor
from cxr.settings import TrainSettings
from cxr.stages.inputs import pixels_of
from cxr.stages.train_inputs import Start, start_of
from cxr.stages.train_outputs import write_results
from cxr.study import Study, artifacts
from cxr.training.batches import NamedImages
from cxr.training.cross_fitting import cross_fit
from cxr.training.development_data import Development
from cxr.training.jobs import Workers
from cxr.training.results import Fit, RecipeResult


def run(study: Study) -> None:
    settings, compared = study.settings.train, candidates(study.settings)
    images = artifacts.DEVELOPMENT.read(study)
    findings, fold = Task(study.settings.task).among(images), images["fold"].to_numpy()
    starts = {name: start_of(study, candidate, findings) for name, candidate in compared.items()}
    with _workers(settings) as workers:
        folds = {name: _folds(study, images, starts[name], own.train, workers) for name, own in compared.items()}
        for name, candidate in compared.items():
            for data in folds[name]:
                candidate.recipe.check(data, candidate.own)
        fits = cross_fit({name: partial(_fit, own) for name, own in compared.items()}, folds, bool(settings.scheduler))
    usual = _named(study, images, Preprocessing.at())
    val = usual[fold > 0]
    models = sorted((RecipeResult(*own, val.targets) for own in fits.items()), key=attrgetter("merit"), reverse=True)
    guard = cached_guard(usual[fold != 1], usual[fold == 1], settings.seed, study.local / "guard")
    write_results(study, images, models, starts[models[0].recipe], guard, val)


def _named(study: Study, images: pd.DataFrame, stored_as: Preprocessing) -> NamedImages:
    pictures, groups = (images[column].to_numpy(str) for column in ("picture", "group"))
    targets = replace(Targets.of(images), boxes=as_array(images["boxes"]))
    return NamedImages(*pixels_of(study, images, stored_as), targets, pictures, groups)


def _folds(
    study: Study, images: pd.DataFrame, start: Start, settings: TrainSettings, workers: Workers
) -> list[Development]:
    named, fold = _named(study, images, start.preprocessing), images["fold"].to_numpy()
    shared = workers, study.checkpoints, study.feature_cache, study.local / "sweep", start.networks
    return [
        Development(named[fold != at], named[fold == at], settings, start.backbones_of_fold(at), *shared)
        for at in range(1, fold.max() + 1)
    ]


def _fit(candidate: Candidate, data: Development) -> list[Fit]:
    return candidate.recipe.fit(data, candidate.own)


@contextmanager
def _workers(settings: TrainSettings) -> Iterator[Workers]:
    if settings.scheduler is None:
        logger.info(f"Training on {describe(choose_device(settings.device))}")
        yield Workers(device=settings.device)
        return
    with dask_executor(settings.scheduler) as (executor, count):
        logger.info(f"Training on {count} Dask workers")
        yield Workers(executor, settings.device, at_once=count + 1)
