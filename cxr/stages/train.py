"""Train each recipe, and keep the network that is best on validation."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import torch

from cxr.config import RecipeName, TrainSettings
from cxr.files import read_csv, value_digest, write_csv
from cxr.integrations.dask_cluster import dask_executor
from cxr.source import source_digest
from cxr.stages.companions import guard_for, write_companions
from cxr.stages.pixels import pixels_of
from cxr.stages.training_results import write_results
from cxr.study import Study
from cxr.training.batches import NamedImages
from cxr.training.devices import choose_device, describe
from cxr.training.jobs import Workers
from cxr.training.loop import fit
from cxr.training.recipes import FrozenRecipe, Recipe, resolve

if TYPE_CHECKING:
    from cxr.training.sweep import Sweep


def run(study: Study) -> None:
    settings = study.settings
    images = read_csv(study.outputs / "development.csv", label=int)
    train, val = (_named(study, images[images["split"] == split]) for split in ("train", "val"))
    recipes = {name: resolve(name, settings.train, settings.sweep) for name in settings.train.recipes}
    frozen = {name: recipe for name, recipe in recipes.items() if isinstance(recipe, FrozenRecipe)}
    sweeps = _sweeps(study, frozen, train, val) if frozen else {}

    with _workers(settings.train) as workers:
        whole = {
            name: workers.start(partial(fit, recipe, train, val, checkpoint=_checkpoint(study, recipe, train, val)))
            for name, recipe in recipes.items()
            if isinstance(recipe, Recipe)
        }
        fits = {name: sweep.run(workers) for name, sweep in sweeps.items()}
        fits |= {name: future.result() for name, future in whole.items()}
    fits = {name: fits[name] for name in sorted(recipes, key=lambda name: fits[name].best.merit, reverse=True)}
    folder = study.outputs / "training"
    folder.mkdir(exist_ok=True)
    guard = guard_for(train, val, settings.train.seed, study.local / "guard")
    refused = write_companions(folder, next(iter(fits.values())), guard, val)
    logits = {str(name): result.val_logits.astype(float) for name, result in fits.items()}
    validation = images.loc[images["split"] == "val", ["group", "label"]].assign(refused=refused.astype(int), **logits)
    write_csv(folder / "validation.csv", validation)
    write_results(study, images, fits, {name: asdict(recipe) for name, recipe in recipes.items()})


def _named(study: Study, images: pd.DataFrame) -> NamedImages:
    pictures, groups = (images[column].to_numpy(str) for column in ("picture", "group"))
    return NamedImages(*pixels_of(study, images), images["label"].to_numpy(), pictures, groups)


def _checkpoint(study: Study, recipe: Recipe, *splits: NamedImages) -> Path | None:
    """None for a Dask worker, which has no disk of the study's."""
    settings = study.settings.train
    if settings.scheduler:
        return None
    data = [values.tolist() for split in splits for values in (split.pictures, split.labels)]
    makers = [source_digest("cxr.training.loop"), torch.__version__, describe(choose_device(settings.device))]
    return study.checkpoints / f"{recipe.architecture}-{value_digest([asdict(recipe), data, makers])[:16]}"


def _sweeps(
    study: Study, recipes: dict[RecipeName, FrozenRecipe], train: NamedImages, val: NamedImages
) -> dict[RecipeName, "Sweep"]:
    """Loads every backbone now, so that one that cannot be had stops the run before any training."""
    from cxr.models.pretrained import load_pretrained  # timm is slow to import
    from cxr.training.sweep import Sweep

    load = cache(partial(load_pretrained, folder=study.home))
    return {
        name: Sweep(recipe, [*map(load, recipe.backbones)], train, val, study.feature_cache, study.local / "sweep")
        for name, recipe in recipes.items()
    }


@contextmanager
def _workers(settings: TrainSettings) -> Iterator[Workers]:
    if settings.scheduler is None:
        print(f"Training on {describe(choose_device(settings.device))}", file=sys.stderr)
        yield Workers(device=settings.device)
        return
    with dask_executor(settings.scheduler) as (executor, count):
        print(f"Training on {count} Dask workers", file=sys.stderr)
        yield Workers(executor, settings.device, at_once=count + 1)
