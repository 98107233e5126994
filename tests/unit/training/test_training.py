from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from networks import DEVICES, flipped, needs_cuda, spots
from torch import nn

from cxr.errors import CxrError
from cxr.labels.task import Targets
from cxr.networks.architecture import Architecture
from cxr.networks.classifier import Classifier
from cxr.networks.cnns import CNNS
from cxr.networks.devices import choose_device
from cxr.networks.preprocessing import logits_and_features
from cxr.training import batches, loop, steps
from cxr.training.augmentation import STRENGTHS, augment
from cxr.training.batches import Feeder, LabelledImages, balanced_order
from cxr.training.hyperparameters import Hyperparameters
from cxr.training.jobs import Workers

CPU = torch.device("cpu")
TINY, RECIPE = Architecture("tiny"), Hyperparameters(epochs=4, batch_size=8, lr=0.01, patience=9, augmentation="light")


class Tiny(Classifier):
    input_side = 16

    def __init__(self, _=1):
        super().__init__([nn.Conv2d(1, 4, 3), nn.ReLU()], [nn.Flatten(), nn.Dropout(0.1), nn.Linear(4 * 14 * 14, 1)])


@pytest.fixture(autouse=True)
def tiny_architecture(monkeypatch):
    monkeypatch.setitem(CNNS, "tiny", Tiny)


def test_batches_are_balanced_and_repeat_no_image_before_its_class_is_through():
    labels = np.array([1] * 90 + [0] * 10)
    order = balanced_order(Targets(labels[:, None]), 13, 8, np.random.default_rng(0))
    assert (labels[order].reshape(13, 8).sum(axis=1) == 4).all()
    counts = np.bincount(order, minlength=100)
    assert counts[:90].max() == 1
    assert set(counts[90:]) == {5, 6}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("share", [0, 0.4])
def test_resident_and_streamed_batches_keep_pixels_with_their_positions(device, share, monkeypatch):
    monkeypatch.setattr(batches, "RESIDENT_SHARE", share)
    whole = spots(20, 0)
    images = LabelledImages(whole.pixels, whole.rows[::-2], Targets(np.arange(10)[:, None]))
    order = np.array([3, 1, 9, 9, 0, 4, 7])
    pixels, positions = (
        torch.cat(part).cpu().numpy()
        for part in zip(*Feeder(images, torch.device(device)).batches(order, 3), strict=True)
    )
    assert (pixels == whole.pixels[images.rows[order]]).all()
    assert (positions == order).all()


@pytest.mark.parametrize(("mirror", "mirrored"), [(False, range(1)), (True, range(20, 45))])
def test_the_heart_keeps_its_side_unless_asked(mirror, mirrored):
    images = torch.zeros(64, 1, 32, 32)
    images[..., 16:] = 1
    torch.manual_seed(0)
    changed = augment(images, STRENGTHS["strong"], mirror).images
    assert int((changed[..., :16].mean((1, 2, 3)) > changed[..., 16:].mean((1, 2, 3))).sum()) in mirrored
    assert len(changed.mean((1, 2, 3)).unique()) == 64


def test_only_wide_augmentation_frames_some_images_in_black():
    torch.manual_seed(0)
    grey = torch.full((400, 1, 32, 32), 0.7)
    darkest = {name: augment(grey, STRENGTHS[name], False).images.amin((1, 2, 3)) for name in ("wide", "strong")}
    assert 0.15 < (darkest["wide"] < 0.2).float().mean() < 0.35
    assert darkest["strong"].min() > 0.3


@pytest.mark.parametrize("device", DEVICES)
def test_it_learns_and_returns_the_best_checkpoint(device):
    val = spots(40, 1)
    result = loop.fit(TINY, RECIPE, spots(64, 0), val, torch.device(device))
    assert result.best.val_auc == 1
    network = Tiny()
    network.load_state_dict(result.weights)
    np.testing.assert_allclose(
        logits_and_features([network], torch.from_numpy(val.pixels))[0][0], result.val_logits, atol=1e-3
    )


def test_it_stops_early_and_keeps_the_first_epoch_when_validation_only_gets_worse():
    val = spots(40, 1)
    contrary = flipped(val)
    result = loop.fit(TINY, replace(RECIPE, epochs=12, patience=2), spots(64, 0), contrary, CPU)
    assert (result.best.epoch, len(result.history)) == (1, 5)
    network = Tiny()
    network.load_state_dict(result.weights)
    np.testing.assert_allclose(
        logits_and_features([network], torch.from_numpy(val.pixels))[0][0], result.val_logits, atol=1e-4
    )


def test_the_seed_decides_the_weights():
    first, again, other = (
        loop.fit(TINY, replace(RECIPE, epochs=1, seed=seed), spots(32, 0), spots(16, 1), CPU) for seed in (0, 0, 1)
    )
    assert all(torch.equal(first.weights[name], again.weights[name]) for name in first.weights)
    assert not np.array_equal(first.val_logits, other.val_logits)


def test_a_diverged_loss_stops_with_a_remedy():
    with pytest.raises(CxrError, match=r"epoch 1/4 diverged.*train\.lr"):
        loop.fit(TINY, replace(RECIPE, lr=1e30), spots(32, 0), spots(16, 1), CPU)


class Hungry(Tiny):
    """Asks the device for more than it has, when given more than `fits` images."""

    fits = 99

    def __init__(self, _):
        super().__init__()
        self.head[1].p = 0
        self.features.register_forward_pre_hook(self.take_memory)

    def take_memory(self, _, inputs):
        if len(inputs[0]) > self.fits:
            if inputs[0].is_cuda:
                torch.empty(2**42, device=inputs[0].device)
            raise torch.OutOfMemoryError


@pytest.mark.parametrize("device", DEVICES)
def test_running_out_of_memory_shrinks_the_micro_batch_and_learns_the_same(device, monkeypatch, capsys):
    monkeypatch.setitem(CNNS, "tiny", Hungry)
    job = partial(
        loop.fit, TINY, replace(RECIPE, epochs=2, augmentation="none", precision="fp32"), spots(48, 0), spots(16, 1)
    )
    whole = Workers(device=device).start(job).result()
    monkeypatch.setattr(Hungry, "fits", 3)
    shrunk = Workers(device=device).start(job).result()
    assert "going on with 2 images" in capsys.readouterr().err
    np.testing.assert_allclose(shrunk.val_logits, whole.val_logits, atol=1e-2)
    assert shrunk.history[0].train_loss == pytest.approx(whole.history[0].train_loss, abs=1e-3)
    monkeypatch.setattr(Hungry, "fits", 0)
    with pytest.raises(CxrError, match="ran out of memory"):
        Workers(device=device).start(job)


@needs_cuda
def test_a_step_replayed_on_cuda_learns_as_one_that_is_run(monkeypatch):
    job = partial(loop.fit, TINY, replace(RECIPE, precision="fp32"), spots(64, 0), spots(16, 1), torch.device("cuda"))
    replayed = job()
    monkeypatch.setattr(steps, "EAGER_STEPS", 10**6)
    np.testing.assert_allclose(replayed.val_logits, job().val_logits, atol=2e-2)


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(CxrError, match=r"train\.device is 'cuda:99'"):
        choose_device("cuda:99")


@pytest.mark.parametrize("device", DEVICES)
def test_a_stopped_training_resumes_from_its_last_epoch_to_the_same_weights(device, tmp_path, monkeypatch):
    job = partial(loop.fit, TINY, RECIPE, spots(64, 0, contrast=15), spots(16, 1, contrast=15), torch.device(device))
    unbroken, save = job(), loop.save_checkpoint

    def save_and_stop(path, state):
        save(path, state)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "save_checkpoint", save_and_stop)
    for _ in range(RECIPE.epochs):
        with pytest.raises(KeyboardInterrupt):
            job(tmp_path / "checkpoint")
    resumed = job(tmp_path / "checkpoint")
    torch.testing.assert_close(resumed.weights, unbroken.weights, atol=0 if device == "cpu" else 0.05, rtol=0)
    assert device == "cuda" or resumed.history == unbroken.history
