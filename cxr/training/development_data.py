"""What a recipe is given: the training and validation images, and the two ways to learn from them."""

from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from cxr import versions
from cxr.cohort.folds import draw_folds
from cxr.files import value_digest
from cxr.networks.architecture import Architecture
from cxr.networks.devices import choose_device, describe
from cxr.process.progress import logger
from cxr.process.progress_log import ProgressLog
from cxr.settings import TrainSettings
from cxr.training.batches import NamedImages
from cxr.training.hyperparameters import FrozenHyperparameters, Hyperparameters, overridden
from cxr.training.jobs import Workers
from cxr.training.loop import fit
from cxr.training.results import Fit
from cxr.training.reuse import TrainedNetwork

if TYPE_CHECKING:
    from cxr.networks.backbones import Backbone
    from cxr.training.frozen.sweep import Sweep

STOPPING_FOLDS = 5  # one of them decides when to stop


@dataclass(frozen=True)
class Development:
    """One fold. `backbones` and `networks` have what the recipe asked for. The three folders outlive a run."""

    train: NamedImages
    val: NamedImages
    settings: TrainSettings
    backbones: dict[str, "Backbone"]
    workers: Workers
    checkpoints: Path
    feature_cache: Path
    finished_sweeps: Path
    networks: dict[str, list[TrainedNetwork]] = field(default_factory=dict)
    log: ProgressLog | None = None

    def fit_network(
        self, architecture: Architecture, pretrained: "Backbone | None" = None, seed_offset: int = 0, **defaults: Any
    ) -> Fit:
        """`defaults` are fields of `Hyperparameters`. It resumes if it was stopped, except on a Dask worker."""
        settings = overridden(Hyperparameters(**defaults), self.settings)
        settings, checkpoint = replace(settings, seed=settings.seed + seed_offset), None
        if pretrained:
            head = f", and the head at {settings.head_lr:g}" * (settings.head_lr > settings.lr)
            logger.info(
                f"Fine-tuning for {settings.epochs} epochs, with {settings.augmentation} augmentation, "
                f"at a peak rate of {settings.lr:g}{head}"
            )
        if not self.settings.scheduler:
            parts = self.train, self.val
            data = [values.tolist() for part in parts for values in (part.pictures, part.targets.labels)]
            data.append(np.asarray(self.train.targets.boxes).tolist())
            makers = [versions.STAGES["train"], torch.__version__, describe(choose_device(self.settings.device))]
            content = value_digest([asdict(settings), data, makers, pretrained and pretrained.digest()])
            checkpoint = self.checkpoints / f"{architecture}-{content[:16]}"
        train, stopping = self.train, None
        if settings.patience:  # an epoch that is chosen on validation would flatter the threshold
            aside = draw_folds(train.targets, train.groups, STOPPING_FOLDS, settings.seed, "unset train.patience") == 0
            train, stopping = train[~aside], train[aside]
        log = None if self.settings.scheduler or seed_offset else self.log
        job = partial(fit, architecture, settings, train, self.val, log=log)
        return self.workers.start(
            partial(job, checkpoint=checkpoint, pretrained=pretrained, stopping=stopping)
        ).result()

    def validate(self, network: TrainedNetwork) -> Fit:
        result = self.workers.start(partial(network.validate, self.val)).result()
        return replace(result, weights=network.weights)  # a worker sends a copy, and every fold's must be the same

    def sweep(self, backbones: list[str], heads: list[int], folds: int) -> "Sweep":
        from cxr.training.frozen.sweep import Sweep  # timm is slow to import

        settings = overridden(FrozenHyperparameters(backbones, heads, folds), self.settings)
        frozen = [self.backbones[entry] for entry in backbones]
        return Sweep(settings, frozen, self.train, self.val, self.feature_cache, self.finished_sweeps)
