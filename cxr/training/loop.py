"""The training loop of a whole network."""

import math
import time
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.swa_utils import update_bn
from tqdm import tqdm

from cxr.labels.task import Targets
from cxr.networks.architecture import Architecture
from cxr.networks.classifier import Classifier, count_parameters, weights_of
from cxr.networks.devices import describe
from cxr.networks.preprocessing import logits_and_features, resized, standardised
from cxr.process.progress import logger
from cxr.training.augmentation import STRENGTHS, Augmented, augment
from cxr.training.batches import Feeder, LabelledImages, balanced_order, class_weights
from cxr.training.box_loss import box_loss
from cxr.training.checkpoints import load_checkpoint, save_checkpoint
from cxr.training.hyperparameters import Hyperparameters
from cxr.training.precision import keep_freed_memory, mixed_precision, precision_on
from cxr.training.results import Epoch, Fit, masked_loss, measure
from cxr.training.steps import MicroBatch, Replayed

if TYPE_CHECKING:
    from cxr.networks.backbones import Backbone

WARM_UP_SHARE = 0.25
SETTLING_STEPS = 16


class Learner:
    """A network with its optimiser. Nothing is read back from the device in a step, which would stall it."""

    def __init__(self, network: Classifier, settings: Hyperparameters, targets: Targets, device: torch.device) -> None:
        keep_freed_memory()
        torch.backends.cudnn.benchmark = True
        self._settings = settings
        self.precision = precision_on(device, settings.precision)
        self.network: Classifier = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._class_weights = torch.as_tensor(class_weights(targets), device=device)
        self._labels = torch.as_tensor(targets.labels.astype(np.float32), device=device)
        has_boxes = targets.boxes is not None and targets.boxes.size
        self._boxes = torch.as_tensor(targets.boxes, device=device) if has_boxes else None
        self._lr = torch.zeros((), device=device)
        self._head_lr = torch.zeros((), device=device)
        self.loss_sum = torch.zeros((), device=device)
        groups: list[dict[str, Any]] = [
            {"params": network.features.parameters()},
            {"params": network.head.parameters(), "lr": self._head_lr},
        ]
        self._optimiser = torch.optim.AdamW(
            groups, self._lr, weight_decay=settings.weight_decay, fused=True, capturable=self._lr.is_cuda
        )
        self._micro_batch = MicroBatch(settings.batch_size)
        self._recorded: dict[int, Replayed] = {}

    def learn(self, pixels: Tensor, positions: Tensor, lr: float) -> None:
        """`positions` are those of these images among the targets."""

        def attempt() -> None:
            if self._micro_batch.size not in self._recorded:
                self._recorded = {self._micro_batch.size: Replayed(self._step)}
            self._recorded[self._micro_batch.size](pixels, positions)

        self.network.train()
        self._lr.fill_(lr)
        self._head_lr.fill_(lr * self._settings.head_speed)
        self._micro_batch.retrying(attempt)

    def settle(self, images: Feeder, order: NDArray[np.int64]) -> None:
        """Measures batch norm's statistics anew. The running ones lag the weights, badly so after few steps."""

        def attempt() -> None:
            size = max(self._micro_batch.size, 2)
            batches = images.batches(order[: len(order) // size * size], size)
            inputs = (self._input(pixels).images for pixels, _ in batches)
            with mixed_precision(self._lr.device, self.precision):
                update_bn(inputs, self.network)

        # An attempt that fails leaves these unset.
        momenta = {layer: layer.momentum for layer in self.network.modules() if hasattr(layer, "momentum")}
        self._micro_batch.retrying(attempt)
        for layer, momentum in momenta.items():
            layer.momentum = momentum

    def examine(self, images: Feeder) -> list[Tensor]:
        """Their logits and their features."""
        batches = self._micro_batch.retrying(
            lambda: [logits_and_features([self.network], pixels) for pixels in images.in_order(self._micro_batch.size)]
        )
        logits, features = zip(*batches, strict=True)
        return [torch.cat(logits, dim=1)[0].cpu(), torch.cat(features).cpu()]

    def state(self) -> dict[str, Any]:
        """With the random streams, so that what follows is what would have followed."""
        device = self._lr.device
        streams = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if self._lr.is_cuda else [])]
        return {"network": self.network.state_dict(), "optimiser": self._optimiser.state_dict(), "streams": streams}

    def resume(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])
        for group, lr in zip(self._optimiser.param_groups, (self._lr, self._head_lr), strict=True):
            group["lr"] = lr  # loading put a copy there
        torch.set_rng_state(state["streams"][0])
        for stream in state["streams"][1:]:
            torch.cuda.set_rng_state(stream, self._lr.device)

    def _input(self, pixels: Tensor) -> Augmented:
        limits = STRENGTHS.get(self._settings.augmentation)
        images, sources = augment(resized(pixels, self.network.input_side), limits, self._settings.mirror)
        return Augmented(standardised(images), sources)

    def _loss(self, images: Tensor, sources: Tensor, positions: Tensor) -> Tensor:
        """The sum over these images."""
        with mixed_precision(images.device, self.precision):
            maps = self.network.features(images)
            logits, by_place = self.network.log_odds(self.network.head(maps)), self.network.logits_by_place(maps)
        loss = masked_loss(logits, self._labels[positions], self._class_weights) / logits.shape[1]
        if by_place is None or self._boxes is None:
            return loss
        return loss + box_loss(by_place, self._boxes[positions], sources)

    def _step(self, pixels: Tensor, positions: Tensor) -> None:
        # Batch norm needs two images, so no part may be a remainder of one.
        parts = min(math.ceil(len(pixels) / self._micro_batch.size), len(pixels) // 2)
        self._optimiser.zero_grad()
        losses = []
        for part in zip(*(whole.tensor_split(parts) for whole in (*self._input(pixels), positions)), strict=True):
            loss = self._loss(*part) / len(pixels)
            loss.backward()
            losses.append(loss.detach())
        if (penalty := self.network.penalty()) is not None:
            penalty.backward()
        self._optimiser.step()
        self.loss_sum += torch.stack(losses).sum()


def fit(
    architecture: Architecture,
    settings: Hyperparameters,
    train: LabelledImages,
    val: LabelledImages,
    device: torch.device,
    checkpoint: Path | None = None,
    pretrained: "Backbone | None" = None,
    stopping: LabelledImages | None = None,
) -> Fit:
    """The caller names the `checkpoint` after all that the result depends on.

    Each epoch is measured on `stopping`, or without it on `val`.
    """
    started = time.perf_counter()
    torch.manual_seed(settings.seed)
    rng = np.random.default_rng(settings.seed)
    findings, head = train.targets.labels.shape[1], architecture.head
    network = pretrained.with_new_head(head, findings) if pretrained and head else architecture.build(findings)
    learner = Learner(network, settings, train.targets, device)
    parts = {"backbone": architecture.name, "head": head} if head else {}
    steps = math.ceil(len(train.rows) / settings.batch_size)
    settling_order = balanced_order(train.targets, SETTLING_STEPS, settings.batch_size, rng.spawn(1)[0])
    watched = stopping or val
    train_feeder, watched_feeder = Feeder(train, device), Feeder(watched, device)

    history: list[Epoch] = []
    if checkpoint and (state := load_checkpoint(checkpoint)):
        learner.resume(state["learner"])
        rng.bit_generator.state, kept = state["order"], state["kept"]
        history, started = [Epoch(*entry) for entry in state["history"]], started - state["seconds"]
        logger.info(f"{architecture} resumes after epoch {len(history)}")

    while not _is_finished(history, settings):
        epoch = len(history) + 1
        learner.loss_sum.zero_()
        order = balanced_order(train.targets, steps, settings.batch_size, rng)
        batches = train_feeder.batches(order, settings.batch_size)
        title = f"{architecture} epoch {epoch}/{settings.epochs}"
        bar = tqdm(batches, title, steps, leave=False, unit="batch", disable=None)
        for step, (pixels, positions) in enumerate(bar, start=(epoch - 1) * steps):
            lr = settings.lr * one_cycle((step + 0.5) / (steps * settings.epochs))
            learner.learn(pixels, positions, lr)
        if settings.patience or epoch == settings.epochs:  # then this epoch may be the one that is kept
            learner.settle(train_feeder, settling_order)

        (logits, features), train_loss = learner.examine(watched_feeder), learner.loss_sum.item() / steps
        # A loss that is not finite has spoilt the weights, and so the logits too.
        figures = measure(logits.numpy(), watched.targets, title, settings.lr)
        history.append(Epoch(epoch, train_loss, figures["loss"], figures["auc"], lr))
        if _kept(history, settings).epoch == epoch:
            kept = weights_of(learner.network), logits, features
        if checkpoint:
            progress = {"history": [*map(astuple, history)], "seconds": time.perf_counter() - started, "kept": kept}
            save_checkpoint(checkpoint, {"learner": learner.state(), "order": rng.bit_generator.state, **progress})
        logger.info(f"{title}: loss {train_loss:.3f}, validation AUC {figures['auc']:.4f}")

    weights, logits, features = kept
    if stopping:
        learner.network.load_state_dict(weights)
        logits, features = learner.examine(Feeder(val, device))
    return Fit(
        architecture=architecture,
        settings=asdict(settings) | parts,
        figures=parts,
        weights=weights,
        val_logits=logits.numpy(),
        val_features=features.numpy(),
        best=_kept(history, settings),
        history=history,
        parameters=count_parameters(learner.network),
        input_side=learner.network.input_side,
        precision=learner.precision,
        device=describe(device),
        seconds=time.perf_counter() - started,
    )


def _kept(history: list[Epoch], settings: Hyperparameters) -> Epoch:
    return max(history, key=lambda entry: entry.merit) if settings.patience else history[-1]


def _is_finished(history: list[Epoch], settings: Hyperparameters) -> bool:
    # The rate is still rising during the warm-up, so a lull there says nothing.
    lull = len(history) - max(_kept(history, settings).epoch, WARM_UP_SHARE * settings.epochs) if history else 0
    return len(history) >= settings.epochs or lull >= (settings.patience or math.inf)


def one_cycle(progress: float) -> float:
    """The share of the peak rate: a linear rise, then half a cosine down to zero."""
    if progress < WARM_UP_SHARE:
        return progress / WARM_UP_SHARE
    return (1 + math.cos(math.pi * (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2
