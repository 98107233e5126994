"""What a recipe gives back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from torch import Tensor

from cxr.errors import CxrError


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
    """The checkpoint that goes forward, and how training got there. `trials` are a sweep's models, best first."""

    architecture: str
    weights: dict[str, Tensor]
    val_logits: NDArray[np.float32]
    val_features: NDArray[np.float32]
    best: Epoch
    history: list[Epoch]
    parameters: int
    input_side: int
    precision: str
    device: str
    seconds: float = 0
    trials: list[dict[str, Any]] = field(default_factory=list)


def measure(logits: NDArray[np.float32], labels: NDArray[np.int64], name: str, lr: float) -> dict[str, float]:
    """Calls are made at probability 0.5. In the loss each class weighs the same, as in the training batches."""
    if not np.isfinite(logits).all():
        raise CxrError(f"{name} diverged: its loss is not a number. Lower the rate: cxr run -S train.lr={lr / 10:g}")
    positive = labels == 1
    losses = np.logaddexp(0, np.where(positive, -logits, logits))
    correct = (logits >= 0) == positive
    return {
        "auc": float(roc_auc_score(labels, logits)),
        "accuracy": float(correct.mean()),
        "sensitivity": float(correct[positive].mean()),
        "specificity": float(correct[~positive].mean()),
        "loss": float(losses[positive].mean() + losses[~positive].mean()) / 2,
    }
