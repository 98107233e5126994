"""The training loop of a whole network."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.swa_utils import update_bn
from tqdm import tqdm

from cxr.models import Classifier, build
from cxr.models.classifier import count_parameters, weights_of
from cxr.models.preprocessing import examined, resized, standardised
from cxr.training.augmentation import STRENGTHS, augment
from cxr.training.batches import Feeder, LabelledImages, balanced_order
from cxr.training.checkpoints import load_checkpoint, save_checkpoint
from cxr.training.devices import describe, keep_freed_memory, mixed_precision, precision_on
from cxr.training.recipes import Recipe
from cxr.training.results import Epoch, Fit, measure
from cxr.training.steps import MicroBatch, Replayed

WARM_UP_SHARE = 0.25
SETTLING_STEPS = 16


class Learner:
    """A network with its optimiser. Nothing is read back from the device in a step, which would stall it."""

    def __init__(self, network: Classifier, recipe: Recipe, device: torch.device) -> None:
        keep_freed_memory()
        torch.backends.cudnn.benchmark = True
        self._recipe = recipe
        self.precision = precision_on(device, recipe.precision)
        self.network: Classifier = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._lr = torch.zeros((), device=device)
        self._head_lr = torch.zeros((), device=device)
        self.loss_sum = torch.zeros((), device=device)
        groups: list[dict[str, Any]] = [
            {"params": network.features.parameters()},
            {"params": network.head.parameters(), "lr": self._head_lr},
        ]
        self._optimiser = torch.optim.AdamW(
            groups,
            self._lr,
            weight_decay=recipe.weight_decay,
            fused=True,
            capturable=self._lr.is_cuda,
        )
        self._micro_batch = MicroBatch(recipe.batch_size)
        self._recorded: dict[int, Replayed] = {}

    def learn(self, pixels: Tensor, labels: Tensor, lr: float) -> None:
        def attempt() -> None:
            if self._micro_batch.size not in self._recorded:
                self._recorded = {self._micro_batch.size: Replayed(self._step)}
            self._recorded[self._micro_batch.size](pixels, labels)

        self.network.train()
        self._lr.fill_(lr)
        self._head_lr.fill_(lr * self._recipe.head_speed)
        self._micro_batch.retrying(attempt)

    def settle(self, images: Feeder, order: NDArray[np.int64]) -> None:
        """Measures batch norm's statistics anew. The running ones lag the weights, badly so after few steps."""

        def attempt() -> None:
            size = max(self._micro_batch.size, 2)
            inputs = (self._input(pixels) for pixels, _ in images.batches(order[: len(order) // size * size], size))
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
            lambda: [examined(self.network, pixels) for pixels in images.in_order(self._micro_batch.size)]
        )
        return [torch.cat(parts).cpu() for parts in zip(*batches, strict=True)]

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

    def _input(self, pixels: Tensor) -> Tensor:
        limits = STRENGTHS.get(self._recipe.augmentation)
        return standardised(augment(resized(pixels, self.network.input_side), limits, self._recipe.mirror))

    def _step(self, pixels: Tensor, labels: Tensor) -> None:
        # Batch norm needs two images, so no part may be a remainder of one.
        parts = min(math.ceil(len(labels) / self._micro_batch.size), len(labels) // 2)
        self._optimiser.zero_grad()
        losses = []
        for part, truth in zip(self._input(pixels).tensor_split(parts), labels.tensor_split(parts), strict=True):
            with mixed_precision(pixels.device, self.precision):
                logits = self.network.logit(part)
            loss = binary_cross_entropy_with_logits(logits, truth, reduction="sum") / len(labels)
            loss.backward()
            losses.append(loss.detach())
        if (penalty := self.network.penalty()) is not None:
            penalty.backward()
        self._optimiser.step()
        self.loss_sum += torch.stack(losses).sum()


def fit(
    recipe: Recipe,
    train: LabelledImages,
    val: LabelledImages,
    device: torch.device,
    checkpoint: Path | None = None,
    start: Callable[[], Classifier] | None = None,
) -> Fit:
    """The caller names the `checkpoint` after all that the result depends on. Without `start`, it is from scratch."""
    started = time.perf_counter()
    torch.manual_seed(recipe.seed)
    rng = np.random.default_rng(recipe.seed)
    learner = Learner(start() if start else build(recipe.architecture), recipe, device)
    steps = math.ceil(len(train.rows) / recipe.batch_size)
    settling_order = balanced_order(train.labels, SETTLING_STEPS, recipe.batch_size, rng.spawn(1)[0])
    train_feeder, val_feeder = Feeder(train, device), Feeder(val, device)

    history: list[Epoch] = []
    if checkpoint and (state := load_checkpoint(checkpoint)):
        learner.resume(state["learner"])
        rng.bit_generator.state, kept = state["order"], state["kept"]
        history, started = [Epoch(*entry) for entry in state["history"]], started - state["seconds"]
        print(f"{recipe.architecture} resumes after epoch {len(history)}", file=sys.stderr)

    while not _is_finished(history, recipe):
        epoch = len(history) + 1
        learner.loss_sum.zero_()
        batches = train_feeder.batches(balanced_order(train.labels, steps, recipe.batch_size, rng), recipe.batch_size)
        title = f"{recipe.architecture} epoch {epoch}/{recipe.epochs}"
        bar = tqdm(batches, title, steps, leave=False, unit="batch", disable=None)
        for step, (pixels, labels) in enumerate(bar, start=(epoch - 1) * steps):
            lr = recipe.lr * one_cycle((step + 0.5) / (steps * recipe.epochs))
            learner.learn(pixels, labels, lr)
        if recipe.patience or epoch == recipe.epochs:  # then this epoch may be the one that is kept
            learner.settle(train_feeder, settling_order)

        (logits, features), train_loss = learner.examine(val_feeder), learner.loss_sum.item() / steps
        # A loss that is not finite has spoilt the weights, and so the logits too.
        figures = measure(logits.numpy(), val.labels, title, recipe.lr)
        history.append(Epoch(epoch, train_loss, figures["loss"], figures["auc"], lr))
        if _kept(history, recipe).epoch == epoch:
            kept = weights_of(learner.network), logits, features
        if checkpoint:
            progress = {"history": [*map(astuple, history)], "seconds": time.perf_counter() - started, "kept": kept}
            save_checkpoint(checkpoint, {"learner": learner.state(), "order": rng.bit_generator.state, **progress})
        print(f"{title}: loss {train_loss:.3f}, validation AUC {figures['auc']:.4f}", file=sys.stderr)

    weights, logits, features = kept
    return Fit(
        architecture=recipe.architecture,
        weights=weights,
        val_logits=logits.numpy(),
        val_features=features.numpy(),
        best=_kept(history, recipe),
        history=history,
        parameters=count_parameters(learner.network),
        input_side=learner.network.input_side,
        precision=learner.precision,
        device=describe(device),
        seconds=time.perf_counter() - started,
    )


def _kept(history: list[Epoch], recipe: Recipe) -> Epoch:
    return max(history, key=lambda entry: entry.merit) if recipe.patience else history[-1]


def _is_finished(history: list[Epoch], recipe: Recipe) -> bool:
    # The rate is still rising during the warm-up, so a lull there says nothing.
    lull = len(history) - max(_kept(history, recipe).epoch, WARM_UP_SHARE * recipe.epochs) if history else 0
    return len(history) >= recipe.epochs or lull >= (recipe.patience or math.inf)


def one_cycle(progress: float) -> float:
    """The share of the peak rate: a linear rise, then half a cosine down to zero."""
    if progress < WARM_UP_SHARE:
        return progress / WARM_UP_SHARE
    return (1 + math.cos(math.pi * (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2
