import numpy as np
import pytest
import torch
from networks import DEVICES
from torch import nn

from cxr.labels.task import Targets
from cxr.networks.heads import L2, PATTERNS, Head
from cxr.training.batches import balanced_order
from cxr.training.frozen.stacked_heads import VARIANCE_FLOOR, StackedHeads, dropout_draws
from cxr.training.hyperparameters import FrozenHyperparameters

COUNT, WIDTH, BATCH, STEPS = 60, 12, 16, 3
RECIPE = FrozenHyperparameters([], list(PATTERNS), folds=3, epochs=3, batch_size=BATCH, seed=5, precision="fp32")
LABELS = (np.arange(COUNT) % 4 == 0).astype(np.int64)
PARTS = [np.flatnonzero(np.arange(COUNT) % 3 != fold) for fold in range(3)]


def features_on(device):
    values = np.random.default_rng(0).normal(3, 2, (COUNT, WIDTH)) + LABELS[:, None]
    return torch.tensor(values, dtype=torch.float32, device=device)


def trained(features, labels=LABELS, recipe=RECIPE):
    stacked = StackedHeads(features, Targets(labels[:, None]), PARTS, recipe)
    list(stacked.epochs())
    return stacked


def trained_alone(pattern, features, labels, l2):
    """With torch's own layers, the L2 term in the loss, and only this fold's images."""
    torch.manual_seed(RECIPE.seed)
    head = Head(pattern, WIDTH).to(features.device)
    head.mean, variance = features.mean(0), features.var(0)
    head.scale = (variance + VARIANCE_FLOOR * variance.mean()).sqrt()
    hooks = [
        layer.register_forward_hook(lambda _, given, __, depth=depth: given[0] * masks[depth, :, : given[0].shape[1]])
        for depth, layer in enumerate(layer.eval() for layer in head.layers if isinstance(layer, nn.Dropout))
    ]
    optimiser, rng = torch.optim.Adam(head.parameters(), RECIPE.lr), np.random.default_rng(RECIPE.seed)
    truth = torch.tensor(labels, dtype=torch.float32, device=features.device)
    torch.manual_seed(RECIPE.seed)
    for _ in range(RECIPE.epochs):
        for batch in balanced_order(Targets(labels[:, None]), STEPS, BATCH, rng).reshape(STEPS, BATCH):
            masks = 2.0 * (dropout_draws(BATCH, WIDTH, features.device) >= 0.5)
            loss = nn.functional.binary_cross_entropy_with_logits(head(features[batch])[:, 0], truth[batch])
            loss += l2 * sum(layer.weight.square().sum() for layer in head.layers if isinstance(layer, nn.Linear))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    for hook in hooks:
        hook.remove()
    torch.optim.swa_utils.update_bn([features], head)
    return head.eval()


@pytest.mark.parametrize("device", DEVICES)
def test_a_head_trained_in_the_stack_matches_the_same_head_trained_alone(device):
    features = features_on(device)
    stacked = trained(features)
    for pattern in PATTERNS:
        for fold in (0, 2):
            part = PARTS[fold]
            alone = trained_alone(pattern, features[part], LABELS[part], L2 if pattern > 10 else 0)
            torch.testing.assert_close(stacked.head(pattern, fold)(features), alone(features), atol=2e-3, rtol=0)
    without_l2 = trained_alone(11, features[PARTS[0]], LABELS[PARTS[0]], 0)
    assert (stacked.head(11, 0)(features) - without_l2(features)).abs().max() > 0.02


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_nothing_of_a_held_out_part_reaches_its_fit(precision):
    recipe = FrozenHyperparameters([], [1, 7, 8, 11, 12], folds=3, epochs=2, batch_size=BATCH, precision=precision)
    features, held_out = features_on("cpu"), np.arange(COUNT) % 3 == 0
    spoilt = features.clone()
    spoilt[held_out] = torch.nan
    clean, other = trained(features, LABELS, recipe), trained(spoilt, np.where(held_out, 1 - LABELS, LABELS), recipe)
    for pattern in recipe.heads:
        torch.testing.assert_close(
            clean.head(pattern, 0).state_dict(), other.head(pattern, 0).state_dict(), atol=0, rtol=0
        )
        assert other.head(pattern, 1)(features).isnan().all()


def test_a_head_learns_the_same_whichever_others_are_tried():
    features = features_on("cpu")
    few, one = (trained(features, LABELS, FrozenHyperparameters([], heads, 3, 2, BATCH)) for heads in ([6, 8, 9], [8]))
    assert torch.equal(few.head(8, 1)(features), one.head(8, 1)(features))


def test_the_patterns_are_five_shapes_by_three_regularisers():
    def layers(pattern):
        return [getattr(layer, "out_features", type(layer).__name__) for layer in Head(pattern, 512).layers]

    assert [[size for size in layers(pattern) if isinstance(size, int)] for pattern in PATTERNS] == 3 * [
        [384, 192, 96, 1],
        [1],
        [128, 1],
        [512, 256, 1],
        [1024, 512, 256, 1],
    ]
    assert [layers(pattern) for pattern in (3, 8, 13, 7, 12)] == [
        [128, "ReLU", 1],
        [128, "ReLU", "Dropout", 1],
        [128, "BatchNorm1d", "ReLU", 1],
        ["Dropout", 1],
        ["BatchNorm1d", 1],
    ]
