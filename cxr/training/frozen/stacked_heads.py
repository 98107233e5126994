"""Training every head on every fold at once. The folds of a head share each matrix product and nothing else."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from cxr.labels.task import Targets
from cxr.networks.heads import PATTERNS, Head
from cxr.training.batches import balanced_order, class_weights
from cxr.training.hyperparameters import FrozenHyperparameters
from cxr.training.precision import mixed_precision, precision_on
from cxr.training.results import masked_loss
from cxr.training.steps import Replayed

# Of the features' mean variance. One that is constant in training must not explode at another hospital.
VARIANCE_FLOOR = 0.01
_WIDEST = max(width for pattern in PATTERNS.values() for width in pattern.widths)
_DEEPEST = max(len(pattern.widths) for pattern in PATTERNS.values())


def dropout_draws(batch_size: int, width: int, device: torch.device) -> Tensor:
    """One step's, for each depth. All heads share them, so a head learns the same whichever others are tried."""
    return torch.rand(_DEEPEST, batch_size, max(width, _WIDEST), device=device)


class _Stack:
    """Copies of one head, with their weights stacked as (copies, inputs, outputs)."""

    def __init__(self, head: Head, copies: int, lr: float) -> None:
        self.head = head
        self.tensors = {
            layer: [
                nn.Parameter(torch.atleast_2d(tensor.detach().t()).repeat(copies, 1, 1))
                for tensor in (layer.weight, layer.bias)
            ]
            for layer in head.layers
            if isinstance(layer, nn.Linear | nn.BatchNorm1d)
        }
        dense = [weight for layer, (weight, _) in self.tensors.items() if isinstance(layer, nn.Linear)]
        others = [tensor for pair in self.tensors.values() for tensor in pair if all(tensor is not w for w in dense)]
        # Adam adds this decay to the gradient, which is the L2 term's own.
        groups: list[dict[str, Any]] = [{"params": dense, "weight_decay": 2 * head.pattern.l2}, {"params": others}]
        self.optimiser = torch.optim.Adam(groups, lr, fused=True, capturable=head.mean.is_cuda)
        self.loss_sum = torch.zeros((), device=head.mean.device)

    def logits(self, values: Tensor, draws: Iterator[Tensor]) -> Tensor:
        for layer in self.head.layers:
            if isinstance(layer, nn.Linear):
                weight, bias = self.tensors[layer]
                values = torch.baddbmm(bias, values, weight)
            elif isinstance(layer, nn.BatchNorm1d):
                weight, bias = self.tensors[layer]
                # Each copy's units become channels of their own.
                channels = values.transpose(0, 1).flatten(1)
                channels = batch_norm(channels, None, None, weight.flatten(), bias.flatten(), True, eps=layer.eps)
                values = channels.unflatten(1, (len(values), -1)).transpose(0, 1)
            elif isinstance(layer, nn.Dropout):
                values = values * ((next(draws)[:, : values.shape[2]] >= layer.p) / (1 - layer.p)).to(values.dtype)
            else:
                values = layer(values)
        return values.float()


class StackedHeads:
    """`parts` holds, for each fold, the positions of the features that it may fit on."""

    def __init__(
        self, features: Tensor, targets: Targets, parts: Sequence[NDArray[np.int64]], settings: FrozenHyperparameters
    ) -> None:
        self._features, self._targets, self._parts, self._settings = features, targets, parts, settings
        self._truth = torch.tensor(targets.labels, dtype=torch.float32, device=features.device)
        weights = np.stack([class_weights(targets[part]) for part in parts], axis=1)[:, :, None]
        self._class_weights = torch.as_tensor(weights, device=features.device)
        self.precision = precision_on(features.device, settings.precision)
        moments = [torch.var_mean(features[part], dim=0, keepdim=True) for part in parts]
        variance, self._mean = (torch.stack(values) for values in zip(*moments, strict=True))
        self._scale = (variance + VARIANCE_FLOOR * variance.mean(2, keepdim=True) + 1e-12).sqrt()
        self._stacks = {}
        for pattern in settings.heads:
            torch.manual_seed(settings.seed)
            head = Head(pattern, features.shape[1], targets.labels.shape[1]).to(features.device)
            self._stacks[pattern] = _Stack(head, len(parts), settings.lr)

    def epochs(self) -> Iterator[dict[int, Tensor]]:
        """Trains an epoch each time, and yields each head's mean loss."""
        size = self._settings.batch_size
        steps = math.ceil(max(map(len, self._parts)) / size)
        generators = [np.random.default_rng(self._settings.seed) for _ in self._parts]
        step = Replayed(self._step)
        torch.manual_seed(self._settings.seed)
        for _ in range(self._settings.epochs):
            orders = [
                part[balanced_order(self._targets[part], steps, size, rng)]
                for part, rng in zip(self._parts, generators, strict=True)
            ]
            for positions in torch.as_tensor(np.stack(orders), device=self._features.device).split(size, dim=1):
                step(positions)
            yield {pattern: stack.loss_sum / steps / len(self._parts) for pattern, stack in self._stacks.items()}
            for stack in self._stacks.values():
                stack.loss_sum.zero_()

    @torch.no_grad()
    def head(self, pattern: int, fold: int) -> Head:
        """As it ships. Batch norm takes the statistics of the whole part: a few steps leave running ones unsettled."""
        stack = self._stacks[pattern]
        head = copy.deepcopy(stack.head)
        head.mean.copy_(self._mean[fold, 0])
        head.scale.copy_(self._scale[fold, 0])
        stacked = (tensor for pair in stack.tensors.values() for tensor in pair)
        for parameter, tensor in zip(head.parameters(), stacked, strict=True):
            parameter.copy_(tensor[fold].t().reshape(parameter.shape))
        torch.optim.swa_utils.update_bn([self._features[self._parts[fold]]], head)
        return head.eval()

    def _step(self, positions: Tensor) -> None:
        values, truth = (self._features[positions] - self._mean) / self._scale, self._truth[positions]
        values = values.bfloat16() if self.precision == "bf16" else values
        draws = dropout_draws(values.shape[1], values.shape[2], values.device)
        # Each head finishes its step before the next starts, while its weights are still in the processor's cache.
        for stack in self._stacks.values():
            stack.optimiser.zero_grad()
            with mixed_precision(values.device, self.precision):
                logits = stack.logits(values, iter(draws))
            # Summed over folds, so that each gets the gradient that it would get alone.
            loss = masked_loss(logits, truth, self._class_weights) / truth[0].numel()
            loss.backward()
            stack.optimiser.step()
            stack.loss_sum += loss.detach()
