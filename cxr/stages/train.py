"""Train each recipe, and keep the network that is best on validation."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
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
from cxr.training.jobs import Job, Workers
from cxr.training.loop import fit
from cxr.training.recipes import FrozenRecipe, Recipe, backbones_in_use, resolve
from cxr.training.results import Fit

if TYPE_CHECKING:
    from cxr.models.backbones import Backbone
    from cxr.training.sweep import Sweep


def run(study: Study) -> None:
    settings = study.settings
    images = read_csv(study.outputs / "development.csv", label=int)
    train, val = (_named(study, images[images["split"] == split]) for split in ("train", "val"))
    backbones = _backbones(study)
    plans = {name: _plan(study, name, backbones, train, val) for name in settings.train.recipes}

    with _workers(settings.train) as workers:
        futures = {name: workers.start(work) for name, (_, work) in plans.items() if callable(work)}
        fits = {name: work.run(workers) for name, (_, work) in plans.items() if not callable(work)}
        fits |= {name: future.result() for name, future in futures.items()}
    fits = {name: fits[name] for name in sorted(plans, key=lambda name: fits[name].best.merit, reverse=True)}
    folder = study.outputs / "training"
    folder.mkdir(exist_ok=True)
    guard = guard_for(train, val, settings.train.seed, study.local / "guard")
    refused = write_companions(folder, next(iter(fits.values())), guard, val)
    logits = {str(name): result.val_logits.astype(float) for name, result in fits.items()}
    validation = images.loc[images["split"] == "val", ["group", "label"]].assign(refused=refused.astype(int), **logits)
    write_csv(folder / "validation.csv", validation)
    write_results(study, images, fits, {name: asdict(recipe) for name, (recipe, _) in plans.items()})


def _named(study: Study, images: pd.DataFrame) -> NamedImages:
    pictures, groups = (images[column].to_numpy(str) for column in ("picture", "group"))
    return NamedImages(*pixels_of(study, images), images["label"].to_numpy(), pictures, groups)


def _backbones(study: Study) -> dict[str, "Backbone"]:
    """All are loaded now, so that one that cannot be had stops the run before any training."""
    if not (entries := backbones_in_use(study.settings)):
        return {}
    from cxr.models.pretrained import load_pretrained  # timm is slow to import

    return {entry: load_pretrained(entry, study.home) for entry in entries}


def _plan(
    study: Study, name: RecipeName, backbones: dict[str, "Backbone"], train: NamedImages, val: NamedImages
) -> tuple[Recipe | FrozenRecipe, "Job[Fit] | Sweep"]:
    """The recipe's settings, and its work: one job, or a sweep that hands out many."""
    settings = study.settings
    if name == "finetune":
        from cxr.models.pretrained import weights_digest
        from cxr.training.finetune import finetune_recipe, with_new_head

        backbone, head = backbones[settings.finetune.backbone], settings.finetune.head
        tuning = finetune_recipe(backbone, head, len(train.rows), settings.train)
        print(f"Fine-tuning for {tuning.epochs} epochs, with {tuning.augmentation} augmentation", file=sys.stderr)
        checkpoint = _checkpoint(study, tuning, train, val, weights_digest(backbone))
        return tuning, partial(
            fit, tuning, train, val, checkpoint=checkpoint, start=partial(with_new_head, backbone, head)
        )
    recipe = resolve(name, settings.train, settings.sweep)
    if isinstance(recipe, Recipe):
        return recipe, partial(fit, recipe, train, val, checkpoint=_checkpoint(study, recipe, train, val))

    from cxr.training.sweep import Sweep

    frozen = [backbones[entry] for entry in recipe.backbones]
    return recipe, Sweep(recipe, frozen, train, val, study.feature_cache, study.local / "sweep")


def _checkpoint(
    study: Study, recipe: Recipe, train: NamedImages, val: NamedImages, pretrained: str = ""
) -> Path | None:
    """None for a Dask worker, which has no disk of the study's."""
    settings = study.settings.train
    if settings.scheduler:
        return None
    data = [values.tolist() for split in (train, val) for values in (split.pictures, split.labels)]
    makers = [source_digest("cxr.stages.train"), torch.__version__, describe(choose_device(settings.device))]
    return study.checkpoints / f"{recipe.architecture}-{value_digest([asdict(recipe), data, makers, pretrained])[:16]}"


@contextmanager
def _workers(settings: TrainSettings) -> Iterator[Workers]:
    if settings.scheduler is None:
        print(f"Training on {describe(choose_device(settings.device))}", file=sys.stderr)
        yield Workers(device=settings.device)
        return
    with dask_executor(settings.scheduler) as (executor, count):
        print(f"Training on {count} Dask workers", file=sys.stderr)
        yield Workers(executor, settings.device, at_once=count + 1)
