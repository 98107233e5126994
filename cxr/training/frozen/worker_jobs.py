"""A worker's two jobs with a frozen backbone: cross-validate its heads, or refit one for use."""

import copy
import time
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cxr.labels.task import Targets
from cxr.networks.backbones import Backbone, BackboneClassifier
from cxr.networks.classifier import count_layers, count_parameters, weights_of
from cxr.networks.devices import describe
from cxr.networks.heads import Head
from cxr.networks.preprocessing import full_precision
from cxr.training.frozen.features import FeatureOrder
from cxr.training.frozen.stacked_heads import StackedHeads
from cxr.training.hyperparameters import FrozenHyperparameters
from cxr.training.results import Epoch, Fit, measure

TIMED_PASSES = 3


@dataclass(frozen=True)
class FrozenWork:
    """All that a job needs, since a worker may have neither the study nor the hub."""

    backbone: Backbone
    settings: FrozenHyperparameters
    train: FeatureOrder
    targets: Targets

    def cross_validate(
        self, folds: NDArray[np.int64], device: torch.device
    ) -> tuple[list[dict[str, Any]], NDArray[np.float32]]:
        """A leaderboard row for each head, and the features that were new."""
        backbone = self._backbone_on(device)
        features, fresh = self.train.fill(backbone, device)
        numbers = range(self.settings.folds)
        parts = [np.flatnonzero(folds != fold) for fold in numbers]
        stacked = StackedHeads(features, self.targets, parts, self.settings)
        for _ in stacked.epochs():
            pass

        blank = torch.zeros(1, 1, backbone.input_side, backbone.input_side, device=device)
        backbone_latency, trials = _latency(backbone, blank), []
        for pattern in self.settings.heads:
            name, heads = str(backbone.architecture(pattern)), [stacked.head(pattern, fold) for fold in numbers]
            scores = pd.DataFrame(
                measure(_logits(head, features[folds == fold]), self.targets[folds == fold], name, self.settings.lr)
                for fold, head in enumerate(heads)
            )
            whole = BackboneClassifier(backbone, heads[0])
            trial = {"backbone": backbone.name, "head": pattern, "parameters": count_parameters(whole)}
            for metric, values in scores.items():
                trial |= {f"cv_{metric}": float(values.mean()), f"cv_{metric}_sd": float(values.std())}
            trial["trainable"], trial["depth"] = count_parameters(heads[0]), count_layers(whole)
            trial["size_mb"] = round(sum(tensor.nbytes for tensor in whole.state_dict().values()) / 1e6, 1)
            trial["latency_ms"] = round(backbone_latency + _latency(heads[0], features[:1]), 2)
            trials.append(trial)
        return trials, fresh

    def refit(self, val: FeatureOrder, val_targets: Targets, device: torch.device) -> tuple[Fit, NDArray[np.float32]]:
        """On the whole training split. It keeps its last epoch, as in the folds, so validation chooses nothing."""
        backbone, (pattern,) = self._backbone_on(device), self.settings.heads
        val_features, fresh = val.fill(backbone, device)
        features, _ = self.train.fill(backbone, device)
        stacked = StackedHeads(features, self.targets, [np.arange(len(features))], self.settings)
        name, history = str(backbone.architecture(pattern)), []
        for epoch, losses in enumerate(stacked.epochs(), start=1):
            head = stacked.head(pattern, 0)
            logits = _logits(head, val_features)
            figures = measure(logits, val_targets, name, self.settings.lr)
            history.append(Epoch(epoch, losses[pattern].item(), figures["loss"], figures["auc"], self.settings.lr))
        whole = BackboneClassifier(backbone, head)
        fit = Fit(
            architecture=backbone.architecture(pattern),
            settings=asdict(self.settings),
            weights=weights_of(whole),
            val_logits=logits,
            val_features=val_features.cpu().numpy(),
            best=history[-1],
            history=history,
            parameters=count_parameters(whole),
            input_side=whole.input_side,
            precision=stacked.precision,
            device=describe(device),
        )
        return fit, fresh

    def _backbone_on(self, device: torch.device) -> Backbone:
        """A copy, so that the device is free again when the job ends."""
        backbone: Backbone = copy.deepcopy(self.backbone).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return backbone


@torch.no_grad()
def _logits(head: Head, features: Tensor) -> NDArray[np.float32]:
    return head.forward(features).cpu().numpy()


@torch.no_grad()
def _latency(network: torch.nn.Module, example: Tensor) -> float:
    """Milliseconds for one input, warm and in float32: the least of a few passes."""
    times = []
    with full_precision():
        for _ in range(1 + TIMED_PASSES):
            started = time.perf_counter()
            network(example).cpu()
            times.append(time.perf_counter() - started)
    return 1000 * min(times[1:])
