"""Validating a network that is already trained."""

import math
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from cxr.networks.architecture import Architecture
from cxr.networks.classifier import count_parameters
from cxr.networks.devices import describe
from cxr.networks.preprocessing import logits_and_features
from cxr.training.batches import Feeder, LabelledImages
from cxr.training.results import Epoch, Fit, measure

BATCH = 16


@dataclass(frozen=True)
class TrainedNetwork:
    architecture: Architecture
    weights: dict[str, Tensor]

    def validate(self, val: LabelledImages, device: torch.device) -> Fit:
        started = time.perf_counter()
        network = self.architecture.build(val.targets.labels.shape[1]).restored(self.weights)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        batches = (logits_and_features([network], pixels) for pixels in Feeder(val, device).in_order(BATCH))
        logits, features = zip(*batches, strict=True)
        val_logits = torch.cat(logits, dim=1)[0].cpu().numpy()
        figures = measure(val_logits, val.targets, str(self.architecture), 0)
        return Fit(
            architecture=self.architecture,
            settings={"epochs": 0, "lr": 0},
            weights=self.weights,
            val_logits=val_logits,
            val_features=torch.cat(features).cpu().numpy(),
            best=Epoch(0, math.nan, figures["loss"], figures["auc"], 0),
            history=[],
            parameters=count_parameters(network),
            input_side=network.input_side,
            precision="fp32",
            device=describe(device),
            seconds=time.perf_counter() - started,
        )
