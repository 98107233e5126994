from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import timm
import torch
from networks import DEVICES, drawn_weights, flipped, restored, spots
from safetensors.torch import save_file

from cxr.networks.architecture import Architecture
from cxr.networks.classifier import weights_of
from cxr.networks.heads import L2, PATTERNS
from cxr.networks.preprocessing import logits_and_features
from cxr.networks.pretrained import load_pretrained
from cxr.recipes.finetune import hyperparameters
from cxr.settings import TrainSettings
from cxr.training import learner, loop, steps
from cxr.training.hyperparameters import Hyperparameters, overridden

CPU = torch.device("cpu")


@pytest.fixture
def backbone(request, tmp_path):
    return load_pretrained(drawn_weights(tmp_path, f"{getattr(request, 'param', 'test_resnet')}.ours"), tmp_path)


def tuning(backbone, head=2, images=32, val=None, **settings):
    train = TrainSettings(**{"epochs": 1, "batch_size": 8, "augmentation": "none"} | settings)
    own = overridden(Hyperparameters(**hyperparameters(images, backbone, head)), train)
    own = replace(own, lr=0.003 if backbone.has_batch_norm else 0.001)
    return partial(
        loop.fit, Architecture(backbone.name, head), own, spots(images, 0), val or spots(16, 1), pretrained=backbone
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit", "test_convnext"], indirect=True)
def test_every_layer_but_the_frozen_learns_and_the_result_restores_without_the_pretrained_file(backbone, device):
    pretrained, val = weights_of(backbone), spots(16, 1)
    result = tuning(backbone, head=8, epochs=4)(torch.device(device))
    assert result.best.val_auc > 0.95
    network = restored(result)
    # Weight decay alone moves a weight far less than this.
    unmoved = [
        name
        for name, tensor in network.features[0].named_parameters()
        if tensor.ndim > 1 and (tensor - pretrained[name]).abs().max() < 1e-4
    ]
    frozen = ["network.conv1.", "network.layer1."] * (backbone.family == "resnet")
    matrices = [name for name, tensor in backbone.named_parameters() if tensor.ndim > 1]
    assert unmoved == [name for name in matrices if name.startswith(tuple(frozen))]
    np.testing.assert_allclose(
        logits_and_features([network], torch.from_numpy(val.pixels))[0][0], result.val_logits, atol=1e-2
    )
    torch.testing.assert_close(weights_of(backbone), pretrained, atol=0, rtol=0)


def test_it_starts_from_the_pretrained_features_and_says_nothing_yet(backbone):
    for pattern in PATTERNS:
        network = backbone.with_new_head(pattern, 1)
        torch.testing.assert_close(weights_of(network.features[0]), weights_of(backbone), atol=0, rtol=0)
        assert logits_and_features([network], torch.from_numpy(spots(2, 0).pixels))[0][0].std() == 0


def test_the_l2_of_a_head_shrinks_its_dense_weights(backbone, monkeypatch):
    network = backbone.with_new_head(13, 1)
    assert network.penalty().item() == pytest.approx(L2 * network.head[2].layers[0].weight.square().sum().item())
    assert backbone.with_new_head(3, 1).penalty() is None
    penalised = tuning(backbone, head=13)(CPU)
    monkeypatch.setattr("cxr.networks.heads.L2", 0)
    free, name = tuning(backbone, head=13)(CPU), "head.2.layers.0.weight"
    assert penalised.weights[name].norm() < 0.98 * free.weights[name].norm()


def test_validation_picks_no_epoch_unless_patience_is_set(backbone):
    val = spots(16, 1)
    job = partial(tuning, backbone, val=flipped(val), epochs=4)
    whole, stopped = job()(CPU), job(patience=1)(CPU)
    assert whole.best == whole.history[3] != max(whole.history, key=lambda epoch: epoch.merit)
    assert stopped.best == max(stopped.history, key=lambda epoch: epoch.merit)
    assert len(stopped.history) < 4


def test_it_resumes_to_the_same_weights(backbone, tmp_path, monkeypatch):
    job = partial(tuning(backbone, head=7, epochs=2, augmentation=None), CPU)
    unbroken, save = job(), loop.save_checkpoint

    def save_and_stop(path, state):
        save(path, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_checkpoint", save_and_stop)
        job(tmp_path / "checkpoint")
    torch.testing.assert_close(job(tmp_path / "checkpoint").weights, unbroken.weights, atol=0, rtol=0)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_head_with_batch_norm_is_never_given_one_image(backbone, size, monkeypatch):
    monkeypatch.setattr(learner, "MicroBatch", lambda _: steps.MicroBatch(size))
    assert np.isfinite(tuning(backbone, head=11, images=16, batch_size=5)(CPU).val_logits).all()


def test_the_steps_follow_the_size_of_the_data(backbone):
    chosen = {images: hyperparameters(images, backbone, 2) for images in (14, 90, 222, 3682, 100_000)}
    assert [(own["epochs"], own["batch_size"]) for own in chosen.values()] == [
        (40, 16),
        (17, 16),
        (15, 16),
        (7, 32),
        (5, 32),
    ]
    assert chosen[3682]["frozen_layers"] and not chosen[100_000]["frozen_layers"]


@pytest.mark.parametrize(
    ("backbone", "lr", "first", "last", "head"),
    [
        ("test_resnet", None, 3e-4, 3e-4, 3e-4),
        ("test_resnet", 1e-5, 1e-5, 1e-5, 1e-5),
        ("test_efficientnet", None, 1e-3, 1e-3, 1e-3),
        ("test_vit", None, 1e-4 * 0.8**6, 1e-4, 1e-3),
        ("test_vit", 5e-4, 5e-4 * 0.8**6, 5e-4, 1e-3),
        ("test_vit", 5e-3, 5e-3 * 0.8**6, 5e-3, 5e-3),
    ],
    indirect=["backbone"],
)
def test_each_family_has_its_rates_and_a_users_own_is_never_multiplied(backbone, lr, first, last, head):
    settings = overridden(Hyperparameters(**hyperparameters(100, backbone, 2)), TrainSettings(lr=lr, precision="fp32"))
    network, settings = backbone.with_new_head(2, 1), replace(settings, frozen_layers=())
    torch.nn.init.normal_(network.head[2].layers[-1].weight)
    before, images = weights_of(network), spots(4, 0)
    learner.Learner(network, settings, images.targets, CPU).learn(
        torch.from_numpy(images.pixels), torch.arange(4), settings.lr
    )
    # Adam's first step moves each weight by its rate.
    steps = [(tensor - before[name]).abs().max().item() for name, tensor in network.named_parameters()]
    assert [min(filter(None, steps[:3])), steps[-3], steps[-2]] == pytest.approx([first, last, head], rel=0.05)


def test_weights_for_one_channel_see_the_mean_of_the_three(tmp_path):
    grey = timm.create_model("test_resnet", in_chans=1, zero_init_last=False).eval()
    save_file(grey.state_dict(), tmp_path / "test_resnet.grey.safetensors")
    backbone, images = load_pretrained("test_resnet.grey.safetensors", tmp_path), torch.randn(2, 1, 64, 64)
    scaled = (images * backbone.gain + backbone.offset).mean(1, keepdim=True)
    torch.testing.assert_close(backbone(images), grey.forward_features(scaled), atol=1e-4, rtol=1e-4)
