"""Train each recipe in each fold, and keep the model that is best on validation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path

import pandas as pd

from cxr.guard.network import Guard
from cxr.guard.training import cached_guard
from cxr.labels.boxes import as_array
from cxr.labels.task import Targets, Task
from cxr.model.folder import Preprocessing
from cxr.networks.devices import choose_device, describe, free_gpu_memory, usable_gpus
from cxr.process.cores import usable_cores
from cxr.process.progress import logger
from cxr.process.progress_log import ProgressLog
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
from cxr.training.own_processes import own_processes
from cxr.training.results import Fit, RecipeResult


def run(study: Study) -> None:
    settings, compared = study.settings.train, candidates(study.settings)
    images = artifacts.DEVELOPMENT.read(study)
    findings, fold = Task(study.settings.task).among(images), images["fold"].to_numpy()
    starts = {name: start_of(study, candidate, findings) for name, candidate in compared.items()}
    with _workers(settings) as workers, _guard_meanwhile(study) as guard:
        folds = {name: _folds(study, images, starts[name], own.train, workers) for name, own in compared.items()}
        for name, candidate in compared.items():
            for data in folds[name]:
                candidate.recipe.check(data, candidate.own)
        fits = cross_fit(
            {
                name: partial(_fit, own, ProgressLog(study.training_log, name), folds[name][0])
                for name, own in compared.items()
            },
            folds,
            workers.at_once,
        )
        val = _named(study, images, Preprocessing.at())[fold > 0]
        models = [RecipeResult(*own, val.targets) for own in fits.items()]
        models.sort(key=attrgetter("merit"), reverse=True)
        write_results(study, images, models, starts[models[0].recipe], guard(), val)


@contextmanager
def _guard_meanwhile(study: Study) -> Iterator[Callable[[], Guard]]:
    """It trains on a CPU core, which is free while the networks train elsewhere."""
    settings = study.settings.train
    if settings.scheduler is None and choose_device(settings.device).type == "cpu":
        yield partial(_guard, study.root)
        return
    with own_processes([{"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}]) as executor:
        yield executor.submit(_guard, study.root).result


def _guard(folder: Path) -> Guard:
    study = Study(folder)
    images = artifacts.DEVELOPMENT.read(study)
    usual, fold = _named(study, images, Preprocessing.at()), images["fold"].to_numpy()
    return cached_guard(usual[fold != 1], usual[fold == 1], study.settings.train.seed, study.local / "guard")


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


def _fit(candidate: Candidate, log: ProgressLog, first_fold: Development, data: Development) -> list[Fit]:
    """The curves that are shown are those of the first fold."""
    log.note()
    fits = candidate.recipe.fit(replace(data, log=log) if data is first_fold else data, candidate.own)
    log.note()
    return fits


@contextmanager
def _workers(settings: TrainSettings) -> Iterator[Workers]:
    if settings.scheduler:
        with dask_executor(settings.scheduler) as (executor, count):
            logger.info(f"Training on {count} Dask workers")
            yield Workers(executor, settings.device, at_once=count + 1)
    elif settings.device in (None, "auto") and len(gpus := usable_gpus()) > 1:
        logger.info(f"Training on {len(gpus)} GPUs")
        threads = str(max(1, usable_cores() // len(gpus)))
        with own_processes(
            [{"CUDA_VISIBLE_DEVICES": gpu, "OMP_NUM_THREADS": threads} for gpu in gpus], free_gpu_memory
        ) as executor:
            yield Workers(executor, settings.device, at_once=len(gpus))
    else:
        logger.info(f"Training on {describe(choose_device(settings.device))}")
        yield Workers(device=settings.device, at_once=1)
