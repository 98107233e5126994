"""What a recipe is given: the training and validation images, and the two ways to learn from them."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from cxr import versions
from cxr.files import value_digest
from cxr.networks.architecture import Architecture
from cxr.networks.devices import choose_device, describe
from cxr.process.progress import logger
from cxr.settings import TrainSettings
from cxr.training.batches import NamedImages
from cxr.training.hyperparameters import FrozenHyperparameters, Hyperparameters, overridden
from cxr.training.jobs import Workers
from cxr.training.loop import fit
from cxr.training.results import Fit

if TYPE_CHECKING:
    from cxr.networks.backbones import Backbone
    from cxr.training.frozen.sweep import Sweep


@dataclass(frozen=True)
class Development:
    """`backbones` has those that the recipes asked for. The three folders outlive a run."""

    train: NamedImages
    val: NamedImages
    settings: TrainSettings
    backbones: dict[str, "Backbone"]
    workers: Workers
    checkpoints: Path
    feature_cache: Path
    finished_sweeps: Path

    def fit_network(
        self, architecture: Architecture, pretrained: "Backbone | None" = None, seed_offset: int = 0, **defaults: Any
    ) -> Fit:
        """`defaults` are fields of `Hyperparameters`. It resumes if it was stopped, except on a Dask worker."""
        settings = overridden(Hyperparameters(**defaults), self.settings)
        settings, checkpoint = replace(settings, seed=settings.seed + seed_offset), None
        if pretrained:
            logger.info(f"Fine-tuning for {settings.epochs} epochs, with {settings.augmentation} augmentation")
        if not self.settings.scheduler:
            parts = self.train, self.val
            data = [values.tolist() for part in parts for values in (part.pictures, part.targets.labels)]
            makers = [versions.STAGES["train"], torch.__version__, describe(choose_device(self.settings.device))]
            content = value_digest([asdict(settings), data, makers, pretrained and pretrained.digest()])
            checkpoint = self.checkpoints / f"{architecture}-{content[:16]}"
        job = partial(fit, architecture, settings, self.train, self.val, checkpoint=checkpoint, pretrained=pretrained)
        return self.workers.start(job).result()

    def sweep(self, backbones: list[str], heads: list[int], folds: int) -> "Sweep":
        from cxr.training.frozen.sweep import Sweep  # timm is slow to import

        settings = overridden(FrozenHyperparameters(backbones, heads, folds), self.settings)
        frozen = [self.backbones[entry] for entry in backbones]
        return Sweep(settings, frozen, self.train, self.val, self.feature_cache, self.finished_sweeps)
