from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from cxr.config import TrainSettings
from cxr.errors import CxrError
from cxr.models import ARCHITECTURES, Classifier
from cxr.models.preprocessing import logits_of
from cxr.training import batches, loop
from cxr.training.augmentation import STRENGTHS, augment
from cxr.training.batches import Feeder, LabelledImages, balanced_order
from cxr.training.devices import choose_device
from cxr.training.recipes import Recipe, resolve

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
CPU = torch.device("cpu")
RECIPE = Recipe("tiny", epochs=4, batch_size=8, lr=0.01, patience=9, augmentation="light")


class Tiny(Classifier):
    input_side = 16

    def __init__(self):
        super().__init__([nn.Conv2d(1, 4, 3), nn.ReLU()], [nn.Dropout(0.1), nn.Linear(4 * 14 * 14, 1)])


@pytest.fixture(autouse=True)
def tiny_architecture(monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "tiny", Tiny)


def spots(count, seed):
    rng = np.random.default_rng(seed)
    labels = (np.arange(count) % 4 == 0).astype(np.int64)
    pixels = rng.integers(0, 150, (count, 32, 32), dtype=np.uint8)
    pixels[labels == 1, 10:22, 4:14] += 60
    return LabelledImages(pixels, np.arange(count), labels)


def test_batches_are_balanced_and_repeat_no_image_before_its_class_is_through():
    labels = np.array([1] * 90 + [0] * 10)
    order = balanced_order(labels, 13, 8, np.random.default_rng(0))
    assert (labels[order].reshape(13, 8).sum(axis=1) == 4).all()
    counts = np.bincount(order, minlength=100)
    assert counts[:90].max() == 1
    assert set(counts[90:]) == {5, 6}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("share", [0, 0.4])
def test_resident_and_streamed_batches_keep_pixels_with_their_labels(device, share, monkeypatch):
    monkeypatch.setattr(batches, "RESIDENT_SHARE", share)
    whole = spots(20, 0)
    images = LabelledImages(whole.pixels, whole.rows[::-2], whole.labels[::-2] + np.arange(10))
    order = np.array([3, 1, 9, 9, 0, 4, 7])
    pixels, labels = (
        torch.cat(part).cpu().numpy()
        for part in zip(*Feeder(images, torch.device(device)).batches(order, 3), strict=True)
    )
    assert (pixels == whole.pixels[images.rows[order]]).all()
    assert (labels == images.labels[order]).all()


@pytest.mark.parametrize(("mirror", "flipped"), [(False, range(1)), (True, range(20, 45))])
def test_the_heart_keeps_its_side_unless_asked(mirror, flipped):
    images = torch.zeros(64, 1, 32, 32)
    images[..., 16:] = 1
    changed = augment(images, STRENGTHS["strong"], mirror, torch.Generator().manual_seed(0))
    assert int((changed[..., :16].mean((1, 2, 3)) > changed[..., 16:].mean((1, 2, 3))).sum()) in flipped
    assert len(changed.mean((1, 2, 3)).unique()) == 64


@pytest.mark.parametrize("device", DEVICES)
def test_it_learns_and_returns_the_best_checkpoint(device):
    val = spots(40, 1)
    result = loop.fit(RECIPE, spots(64, 0), val, torch.device(device))
    assert result.best.val_auc == 1
    network = Tiny()
    network.load_state_dict(result.weights)
    np.testing.assert_allclose(logits_of(network, torch.from_numpy(val.pixels)), result.val_logits, atol=1e-3)


def test_it_stops_early_and_keeps_the_first_epoch_when_validation_only_gets_worse():
    val = spots(40, 1)
    contrary = replace(val, labels=1 - val.labels)
    result = loop.fit(replace(RECIPE, epochs=12, patience=2), spots(64, 0), contrary, CPU)
    assert (result.best.epoch, len(result.history)) == (1, 5)
    network = Tiny()
    network.load_state_dict(result.weights)
    np.testing.assert_allclose(logits_of(network, torch.from_numpy(val.pixels)), result.val_logits, atol=1e-4)


def test_the_seed_decides_the_weights():
    first, again, other = (
        loop.fit(replace(RECIPE, epochs=1, seed=seed), spots(32, 0), spots(16, 1), CPU) for seed in (0, 0, 1)
    )
    assert all(torch.equal(first.weights[name], again.weights[name]) for name in first.weights)
    assert not np.array_equal(first.val_logits, other.val_logits)


def test_a_diverged_loss_stops_with_a_remedy():
    with pytest.raises(CxrError, match=r"diverged in epoch 1.*train\.lr"):
        loop.fit(replace(RECIPE, lr=1e30), spots(32, 0), spots(16, 1), CPU)


def test_unset_settings_are_the_recipes_own():
    recipe = resolve("covid-cnn", TrainSettings(epochs=3, seed=7))
    assert (recipe.epochs, recipe.seed, recipe.batch_size, recipe.mirror) == (3, 7, 16, False)


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(CxrError, match=r"train\.device is 'cuda:99'"):
        choose_device("cuda:99")
