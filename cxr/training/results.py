"""What training gives back, and how it is measured."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from cxr.errors import CxrError
from cxr.labels.task import Targets
from cxr.networks.architecture import Architecture, ensemble_name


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
    """One trained network, its predictions for validation, and how training got there."""

    architecture: Architecture
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    val_logits: NDArray[np.float32]  # images × findings
    val_features: NDArray[np.float32]
    best: Epoch
    history: list[Epoch]
    parameters: int
    input_side: int
    precision: str
    device: str
    seconds: float = 0
    figures: dict[str, Any] = field(default_factory=dict)  # more columns of its row in the leaderboard
    trials: list[dict[str, Any]] = field(default_factory=list)  # only from a sweep: its models, the best first


class RecipeResult:
    """The members of all a recipe's folds as one model. Each validation image is scored by its own fold alone.

    Folds may share a network that none of them trained.
    """

    def __init__(self, recipe: str, folds: list[list[Fit]], targets: Targets) -> None:
        members = list({id(fit.weights): fit for fold in folds for fit in fold}.values())
        self.recipe, self.folds, self.members = recipe, folds, members
        self.name = ensemble_name(fit.architecture for fit in members)
        self.parameters = sum(fit.parameters for fit in members)
        self.val_logits = np.concatenate([np.mean([fit.val_logits for fit in fold], axis=0) for fold in folds])
        measured, first = measure(self.val_logits, targets, recipe, members[0].settings["lr"]), members[0]
        self.val_aucs = [figures["auc"] for figures in measure_each(self.val_logits, targets)]
        self.merit = measured["auc"], -measured["loss"]
        self.figures = {
            "val_auc": measured["auc"],
            "val_loss": measured["loss"],
            "best_epoch": first.best.epoch,
            "epochs_run": len(first.history),
            "seconds": round(sum(fit.seconds for fold in folds for fit in fold), 1),
        }

    @property
    def first_members_features(self) -> NDArray[np.float32]:
        """Those of the first fold's members, for every validation image that they scored."""
        same = [fold for fold in self.folds if fold[0].weights is self.folds[0][0].weights]
        return np.vstack([np.hstack([fit.val_features for fit in fold]) for fold in same])


def masked_loss(logits: Tensor, labels: Tensor, class_weights: Tensor) -> Tensor:
    """The sum over the labels that are known. `class_weights` has a row for the negatives and one for the positives."""
    negative, positive = class_weights
    weights = negative * (labels == 0) + positive * (labels == 1)
    return binary_cross_entropy_with_logits(logits, labels.clamp_min(0), weight=weights, reduction="sum")


def measure(logits: NDArray[np.float32], targets: Targets, name: str, lr: float) -> dict[str, float]:
    """The mean over the findings that have both classes here, with calls at probability 0.5."""
    if not np.isfinite(logits).all():
        raise CxrError(f"{name} diverged: its loss is not a number. Lower the rate: cxr run -S train.lr={lr / 10:g}")
    each = list(filter(None, measure_each(logits, targets)))
    return {key: float(np.mean([figures[key] for figures in each])) for key in each[0]}


def measure_each(logits: NDArray[np.float32], targets: Targets) -> list[dict[str, float]]:
    """A finding that lacks a class has no figures."""
    columns = zip(logits.T, targets.labels.T, targets.known.T, targets.has_both_classes, strict=True)
    return [_measure_finding(own[known], labels[known] == 1) if both else {} for own, labels, known, both in columns]


def _measure_finding(logits: NDArray[np.float32], positive: NDArray[np.bool_]) -> dict[str, Any]:
    """In the loss each class weighs the same, as in training."""
    losses, correct = np.logaddexp(0, np.where(positive, -logits, logits)), (logits >= 0) == positive
    return {
        "auc": roc_auc_score(positive, logits),
        "accuracy": correct.mean(),
        "sensitivity": correct[positive].mean(),
        "specificity": correct[~positive].mean(),
        "loss": (losses[positive].mean() + losses[~positive].mean()) / 2,
    }
