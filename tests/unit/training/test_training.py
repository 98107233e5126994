import itertools
import subprocess
import sys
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
from cxr.networks.classifier import Classifier, weights_of
from cxr.networks.cnns import CNNS
from cxr.networks.devices import choose_device
from cxr.networks.preprocessing import logits_and_features
from cxr.training import batches, loop, steps
from cxr.training.augmentation import STRENGTHS, augment
from cxr.training.batches import Feeder, LabelledImages, balanced_order
from cxr.training.hyperparameters import Hyperparameters
from cxr.training.jobs import Workers
from cxr.training.learner import Learner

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


class Waiting(Tiny):
    """Copies from the host in each pass, as DINOv3 and EdgeNeXt do."""

    def __init__(self, _):
        super().__init__()
        self.features.register_forward_pre_hook(lambda _, inputs: inputs[0] * torch.ones(1).to(inputs[0].device))


@needs_cuda
def test_a_step_that_no_graph_can_hold_is_run_instead(monkeypatch):
    monkeypatch.setitem(CNNS, "tiny", Waiting)
    assert loop.fit(TINY, RECIPE, spots(64, 0), spots(16, 1), torch.device("cuda")).best.val_auc > 0.95


@pytest.mark.parametrize("device", DEVICES)
def test_float16_learns_as_float32_does(device):
    def trained(precision):
        settings = replace(RECIPE, epochs=2, augmentation="none", precision=precision, clip=1)
        return loop.fit(TINY, settings, spots(48, 0), spots(16, 1), torch.device(device))

    half, full = trained("fp16"), trained("fp32")
    assert half.precision == "fp16" and half.history[1].train_loss < half.history[0].train_loss
    np.testing.assert_allclose(half.val_logits, full.val_logits, atol=0.1)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("message", ["CUDA error: out of memory", "cuDNN error: CUDNN_STATUS_ALLOC_FAILED"])
def test_training_goes_on_if_memory_runs_out_while_adam_makes_its_state(message, precision, monkeypatch):
    images, zeros_like, made = spots(8, 0), torch.zeros_like, itertools.count()
    own = Learner(Tiny(), replace(RECIPE, precision=precision, clip=1), images.targets, torch.device("cpu"))

    def running_out(*arguments, **options):
        if "memory_format" in options and next(made) == 2:
            raise RuntimeError(message)
        return zeros_like(*arguments, **options)

    monkeypatch.setattr(torch, "zeros_like", running_out)
    before = weights_of(own.network.head)
    own.learn(torch.from_numpy(images.pixels), torch.arange(8), 0.01)
    assert next(made) > 3
    assert not any(torch.equal(tensor, before[name]) for name, tensor in own.network.head.named_parameters())


def test_running_out_of_memory_in_validation_leaves_trainings_batch_whole(monkeypatch):
    images, network, sizes = spots(8, 0), Hungry(1), []
    own = Learner(network, RECIPE, images.targets, torch.device("cpu"))
    with monkeypatch.context() as patch:
        patch.setattr(Hungry, "fits", 3)
        assert len(own.examine(Feeder(images, torch.device("cpu")))[0]) == 8
    network.features.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    own.learn(torch.from_numpy(images.pixels), torch.arange(8), 0.01)
    assert sizes == [8]


@pytest.mark.parametrize(
    ("capabilities", "chosen"), [([(7, 0)], "cpu"), ([(6, 1), (7, 5)], "cuda:1"), ([(8, 9)], "cuda")]
)
def test_a_gpu_that_torch_has_no_kernels_for_is_passed_over(capabilities, chosen, monkeypatch):
    answers = {"is_available": True, "device_count": len(capabilities), "get_device_name": "old GPU"}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_80", "sm_90a", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    assert choose_device("auto") == torch.device(chosen)
    if chosen != "cuda":
        with pytest.raises(CxrError, match="no kernels for the old GPU"):
            choose_device("cuda")


@pytest.mark.parametrize(
    "hosts_own", ["torch.backends.fp32_precision = 'tf32'", "torch.set_float32_matmul_precision('medium')"]
)
def test_scoring_is_in_true_float32_whatever_the_host_program_has_set(hosts_own):
    program = f"""
import torch
from cxr.networks.preprocessing import full_precision
values = torch.randn(256, 256)
exact = values @ values
{hosts_own}
matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
before = matmul.fp32_precision, conv.fp32_precision
with full_precision():
    assert matmul.fp32_precision == conv.fp32_precision == "ieee" and torch.equal(values @ values, exact)
assert (matmul.fp32_precision, conv.fp32_precision) == before == ("tf32", "tf32")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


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
