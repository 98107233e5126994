"""The training loop of a whole network."""

import math
import time
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from tqdm import tqdm

from cxr.networks.architecture import Architecture
from cxr.networks.classifier import count_parameters, weights_of
from cxr.networks.devices import describe
from cxr.process.progress import logger
from cxr.process.progress_log import ProgressLog
from cxr.training.batches import Feeder, LabelledImages, balanced_order
from cxr.training.checkpoints import load_checkpoint, save_checkpoint
from cxr.training.hyperparameters import Hyperparameters
from cxr.training.learner import Learner
from cxr.training.results import Epoch, Fit, measure

if TYPE_CHECKING:
    from cxr.networks.backbones import Backbone

WARM_UP_SHARE = 0.25
SETTLING_STEPS = 16


def fit(
    architecture: Architecture,
    settings: Hyperparameters,
    train: LabelledImages,
    val: LabelledImages,
    device: torch.device,
    checkpoint: Path | None = None,
    pretrained: "Backbone | None" = None,
    stopping: LabelledImages | None = None,
    log: ProgressLog | None = None,
) -> Fit:
    """The caller names the `checkpoint` after all that the result depends on.

    Each epoch is measured on `stopping`, or without it on `val`.
    """
    started = time.perf_counter()
    torch.manual_seed(settings.seed)
    rng = np.random.default_rng(settings.seed)
    findings, head = train.targets.labels.shape[1], architecture.head
    if pretrained and head:
        network = pretrained.with_new_head(head, findings, architecture.normalises_detail)
    else:
        network = architecture.build(findings)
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
        if log:
            log.note(epoch=epoch, figures={name: own for name, own in asdict(history[-1]).items() if name != "epoch"})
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
