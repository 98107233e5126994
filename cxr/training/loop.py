"""The training loop."""

import math
import sys
import time
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from tqdm import tqdm

from cxr.errors import CxrError
from cxr.models import build
from cxr.models.preprocessing import logits_of, resized, standardised
from cxr.training.augmentation import STRENGTHS, augment
from cxr.training.batches import Feeder, LabelledImages, balanced_order
from cxr.training.devices import has_native_bf16
from cxr.training.recipes import Recipe

WARM_UP_SHARE = 0.25


@dataclass(frozen=True)
class Epoch:
    epoch: int
    train_loss: float
    val_loss: float
    val_auc: float
    lr: float

    @property
    def merit(self) -> tuple[float, float]:
        """Higher is better. The loss decides once the AUC has reached its ceiling."""
        return self.val_auc, -self.val_loss


@dataclass(frozen=True)
class Fit:
    """The best checkpoint on validation, and how training got there."""

    weights: dict[str, Tensor]
    val_logits: NDArray[np.float32]
    best: Epoch
    history: list[Epoch]
    parameters: int
    input_side: int
    precision: str
    seconds: float


def fit(recipe: Recipe, train: LabelledImages, val: LabelledImages, device: torch.device) -> Fit:
    started = time.perf_counter()
    torch.manual_seed(recipe.seed)
    rng = np.random.default_rng(recipe.seed)
    generator = torch.Generator(device).manual_seed(recipe.seed)
    torch.backends.cudnn.benchmark = True
    bf16 = recipe.precision == "auto" and has_native_bf16(device)

    network = build(recipe.architecture).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True)
    steps = math.ceil(len(train.rows) / recipe.batch_size)
    train_feeder, val_feeder = Feeder(train, device), Feeder(val, device)
    limits = STRENGTHS.get(recipe.augmentation)

    history: list[Epoch] = []
    for epoch in range(1, recipe.epochs + 1):
        network.train()
        loss_sum = torch.zeros((), device=device)
        batches = train_feeder.batches(balanced_order(train.labels, steps, recipe.batch_size, rng), recipe.batch_size)
        title = f"{recipe.architecture} epoch {epoch}/{recipe.epochs}"
        bar = tqdm(batches, title, steps, leave=False, unit="batch", disable=None)
        for step, (pixels, labels) in enumerate(bar, start=(epoch - 1) * steps):
            lr = recipe.lr * one_cycle((step + 0.5) / (steps * recipe.epochs))
            optimiser.param_groups[0]["lr"] = lr
            images = augment(resized(pixels, network.input_side), limits, recipe.mirror, generator)
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                loss = binary_cross_entropy_with_logits(network.logit(standardised(images)), labels)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            loss_sum += loss.detach()  # summed on the device: reading it here would stall every step

        val_batches = val_feeder.batches(np.arange(len(val.rows)), recipe.batch_size)
        logits = torch.cat([logits_of(network, pixels) for pixels, _ in val_batches]).cpu().numpy()
        train_loss = loss_sum.item() / steps
        if not (math.isfinite(train_loss) and np.isfinite(logits).all()):
            raise CxrError(
                f"{recipe.architecture} diverged in epoch {epoch}: its loss is not a number. "
                f"Lower the rate: cxr run -S train.lr={recipe.lr / 10:g}"
            )
        auc = float(roc_auc_score(val.labels, logits))
        history.append(Epoch(epoch, train_loss, _balanced_loss(logits, val.labels), auc, lr))
        print(f"{title}: loss {train_loss:.3f}, validation AUC {auc:.4f}", file=sys.stderr)

        best = max(history, key=lambda entry: entry.merit)
        if best.epoch == epoch:
            weights = {name: value.cpu().contiguous().clone() for name, value in network.state_dict().items()}
            best_logits = logits
        # The rate is still rising during the warm-up, so a lull there says nothing.
        elif epoch - max(best.epoch, WARM_UP_SHARE * recipe.epochs) >= recipe.patience:
            break

    parameters = sum(value.numel() for value in network.parameters())
    seconds = time.perf_counter() - started
    return Fit(weights, best_logits, best, history, parameters, network.input_side, "bf16" if bf16 else "fp32", seconds)


def one_cycle(progress: float) -> float:
    """The share of the peak rate: a linear rise, then half a cosine down to zero."""
    if progress < WARM_UP_SHARE:
        return progress / WARM_UP_SHARE
    return (1 + math.cos(math.pi * (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2


def _balanced_loss(logits: NDArray[np.float32], labels: NDArray[np.int64]) -> float:
    """Each class weighs the same, as in the training batches, so that the two curves compare."""
    losses = np.logaddexp(0, np.where(labels == 1, -logits, logits))
    return float(losses[labels == 0].mean() + losses[labels == 1].mean()) / 2
