"""One network with its optimiser: a step of training, and what is measured between epochs."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.swa_utils import update_bn

from cxr.labels.task import Targets
from cxr.networks.classifier import Classifier, weights_of
from cxr.networks.preprocessing import logits_and_features, resized, standardised
from cxr.process.memory import keep_freed_memory
from cxr.training.augmentation import STRENGTHS, Augmented, augment
from cxr.training.batches import Feeder, class_weights
from cxr.training.box_loss import box_loss
from cxr.training.hyperparameters import Hyperparameters
from cxr.training.precision import mixed_precision, training_precision_on
from cxr.training.results import masked_loss
from cxr.training.steps import MicroBatch, Replayed

FIRST_LOSS_SCALE = 1024  # torch's own 65,536 overflows at first, and a short training has no steps to spare


class Learner:
    """A network with its optimiser. Nothing is read back from the device in a step, which would stall it."""

    def __init__(self, network: Classifier, settings: Hyperparameters, targets: Targets, device: torch.device) -> None:
        keep_freed_memory()
        torch.backends.cudnn.benchmark = True
        self._settings = settings
        self.precision = training_precision_on(device, settings.precision)
        self.network: Classifier = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._class_weights = torch.as_tensor(class_weights(targets), device=device)
        self._labels = torch.as_tensor(targets.labels.astype(np.float32), device=device)
        has_boxes = targets.boxes is not None and targets.boxes.size
        self._boxes = torch.as_tensor(targets.boxes, device=device) if has_boxes else None
        self.loss_sum = torch.zeros((), device=device)
        network.freeze(settings.frozen_layers)
        groups = network.feature_groups(settings.weight_decay, settings.layer_decay)
        groups.append({"params": network.head.parameters(), "lr_scale": max(settings.head_lr / settings.lr, 1)})
        self._scales = torch.tensor([group["lr_scale"] for group in groups], device=device)
        self._rates = torch.zeros_like(self._scales)  # a recorded step reads them from the device
        self._optimiser = torch.optim.AdamW(
            groups, self._rates[0], weight_decay=settings.weight_decay, fused=True, capturable=self._rates.is_cuda
        )
        self._tie_rates()
        self._scaler = self._new_scaler()
        self._micro_batch, self._validation_batch = MicroBatch(settings.batch_size), MicroBatch(settings.batch_size)
        self._recorded: dict[int, Replayed] = {}

    def learn(self, pixels: Tensor, positions: Tensor, lr: float) -> None:
        """`positions` are those of these images among the targets."""

        def attempt() -> None:
            if self._micro_batch.size not in self._recorded:
                self._forget_unfinished_step()
                self._recorded = {self._micro_batch.size: Replayed(self._step, self.network.can_be_replayed)}
            self._recorded[self._micro_batch.size](pixels, positions)

        self.network.train()
        torch.mul(self._scales, lr, out=self._rates)
        self._micro_batch.retrying(attempt)

    def settle(self, images: Feeder, order: NDArray[np.int64]) -> None:
        """Measures batch norm's statistics anew. The running ones lag the weights, badly so after few steps."""

        def attempt() -> None:
            size = max(self._micro_batch.size, 2)
            batches = images.batches(order[: len(order) // size * size], size)
            inputs = (self._input(pixels).images for pixels, _ in batches)
            with mixed_precision(self._rates.device, self.precision):
                update_bn(inputs, self.network)

        # An attempt that fails leaves these unset.
        momenta = {layer: layer.momentum for layer in self.network.modules() if hasattr(layer, "momentum")}
        # A user's network may hold some layers in evaluation mode. Theirs would be reset, and never measured.
        self.network.train()
        held = {layer: weights_of(layer) for layer in momenta if not layer.training}
        self._micro_batch.retrying(attempt)
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        for layer, weights in held.items():
            layer.load_state_dict(weights)

    def examine(self, images: Feeder) -> list[Tensor]:
        """Their logits and their features."""
        batch = self._validation_batch
        batches = batch.retrying(
            lambda: [logits_and_features([self.network], pixels) for pixels in images.in_order(batch.size)]
        )
        logits, features = zip(*batches, strict=True)
        return [torch.cat(logits, dim=1)[0].cpu(), torch.cat(features).cpu()]

    def state(self) -> dict[str, Any]:
        """With the random streams, so that what follows is what would have followed."""
        device = self._rates.device
        streams = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if self._rates.is_cuda else [])]
        return {"network": self.network.state_dict(), "optimiser": self._optimiser.state_dict(), "streams": streams}

    def resume(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])
        self._tie_rates()  # loading put copies there
        torch.set_rng_state(state["streams"][0])
        for stream in state["streams"][1:]:
            torch.cuda.set_rng_state(stream, self._rates.device)

    def _new_scaler(self) -> torch.amp.GradScaler:
        """Small gradients vanish in float16 unless the loss is scaled up. In any other precision it does nothing."""
        return torch.amp.GradScaler(self._rates.device.type, FIRST_LOSS_SCALE, enabled=self.precision == "fp16")

    def _forget_unfinished_step(self) -> None:
        """Memory may run out between two of the tensors that Adam makes for a parameter."""
        state, self._scaler = self._optimiser.state, self._new_scaler()
        for parameter in [parameter for parameter, own in state.items() if "exp_avg_sq" not in own]:
            del state[parameter]

    def _tie_rates(self) -> None:
        for group, lr in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = lr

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
            self._scaler.scale(loss).backward()
            losses.append(loss.detach())
        if (penalty := self.network.penalty()) is not None:
            self._scaler.scale(penalty).backward()
        if self._settings.clip:
            self._scaler.unscale_(self._optimiser)
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self._settings.clip)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self.loss_sum += torch.stack(losses).sum()
