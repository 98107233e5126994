import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import timm
import torch
import torchvision
from networks import drawn_weights
from safetensors.torch import load_file, save_file
from studies import command, write

from cxr.errors import CxrError
from cxr.networks.architecture import Architecture
from cxr.networks.backbones import BackboneClassifier
from cxr.networks.classifier import count_parameters, weights_of
from cxr.networks.heads import Head
from cxr.networks.pretrained import load_pretrained
from cxr.networks.timm_backbone import TimmBackbone
from cxr.promotion.cautions import about_pretraining
from cxr.recipes.sweep import BACKBONES

WIDTHS = [512, 512, 512, 2048, 1024, 1920, 2048, 1280, 576, 960, 1280, 1280, 768, 384, 768]


@pytest.mark.parametrize(("name", "width"), list(zip(BACKBONES, WIDTHS, strict=True)))
def test_each_default_backbone_gives_its_convolutional_features_and_keeps_no_other_weights(name, width):
    assert name in timm.list_pretrained()
    backbone = TimmBackbone(name)
    for tensor in backbone.parameters():
        tensor.data.zero_()
    maps = backbone(torch.zeros(1, 1, 224, 224))
    assert (backbone.input_side, backbone.width, maps.shape[1], maps.shape[2]) == (224, width, width, maps.shape[3])
    maps.sum().backward()
    assert [name for name, tensor in backbone.named_parameters() if tensor.grad is None] == []


def test_tb_vgg16_has_the_published_size():
    head = Head(11, 512)
    assert count_parameters(head) == 290_881
    assert count_parameters(BackboneClassifier(TimmBackbone("vgg16.tv_in1k"), head)) == 15_005_569


@pytest.mark.parametrize("name", ["test_resnet.ours", "test_vit.ours", "test_mambaout.ours"])
def test_a_weights_file_gives_timms_own_features_and_the_model_restores_without_it(name, tmp_path):
    file = drawn_weights(tmp_path, name)
    backbone = load_pretrained(f"{name}.safetensors", tmp_path)
    theirs = timm.create_model(name.partition(".")[0]).eval()
    theirs.load_state_dict(load_file(file))
    images = torch.randn(2, 1, backbone.input_side, backbone.input_side)
    mean, deviation = (torch.tensor(theirs.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    features = theirs.forward_features((0.45 + 0.225 * images - mean) / deviation)
    pooled = {"test_resnet.ours": (2, 3), "test_vit.ours": 1, "test_mambaout.ours": (1, 2)}[name]
    expected = (features[:, 1:] if "vit" in name else features).mean(pooled)
    torch.testing.assert_close(backbone(images).mean((2, 3)), expected, atol=1e-4, rtol=1e-4)

    network = BackboneClassifier(backbone, Head(11, backbone.width)).eval()
    torch.testing.assert_close(Architecture(name, 11).build(1).restored(weights_of(network))(images), network(images))


def test_other_weights_have_another_digest(tmp_path):
    digests = [
        load_pretrained(drawn_weights(tmp_path / str(place), "test_resnet.ours", seed), tmp_path).digest()
        for place, seed in enumerate([0, 0, 1])
    ]
    assert digests[0] == digests[1] != digests[2]


def test_a_file_that_does_not_fill_the_backbone_is_refused(tmp_path):
    file = drawn_weights(tmp_path, "test_resnet.ours")
    whole = {name: tensor.clone() for name, tensor in load_file(file).items()}
    for tensors, cause in [
        ({name: tensor for name, tensor in whole.items() if name != "bn1.weight"}, "lacks 1 .* bn1.weight"),
        ({f"module.{name}": tensor for name, tensor in whole.items()}, "lacks"),
        (whole | {"bn1.weight": torch.ones(5)}, "size mismatch"),
    ]:
        save_file(tensors, file)
        with pytest.raises(CxrError, match=f"does not give the backbone test_resnet.ours: .*{cause}"):
            load_pretrained(file, tmp_path)
    (tmp_path / "resnet18.cut.safetensors").write_bytes(b"half a download")
    with pytest.raises(CxrError, match="does not give the backbone resnet18"):
        load_pretrained("resnet18.cut.safetensors", tmp_path)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("ResNet-18", "no architecture 'ResNet-18'. Close to it: resnet18"),
        ("resnet18.nonesuch", "no pretrained weights named resnet18.nonesuch"),
        ("resnet18.gone.safetensors", "is no file"),
        ("weights/resnet18.pth", "ARCHITECTURE.ANYTHING.safetensors"),
        ("resnet18.pth", "no pretrained weights named resnet18.pth"),
    ],
)
def test_a_wrong_name_is_explained(entry, message, tmp_path):
    with pytest.raises(CxrError, match=message):
        load_pretrained(entry, tmp_path)


def test_a_cache_brought_to_an_offline_host_serves_by_name(tmp_path):
    repository = tmp_path / "models--timm--test_resnet.r160_in1k"
    os.renames(drawn_weights(tmp_path, "test_resnet.ours"), repository / "snapshots" / ("a" * 40) / "model.safetensors")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    code = "from cxr.networks.pretrained import *; print(load_pretrained('test_resnet', Path()).name)"
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=offline, text=True) == "test_resnet.r160_in1k\n"


def in_the_hubs_cache(cache, monkeypatch, repository, file):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    folder = cache / f"models--{repository.replace('/', '--')}"
    write(folder / "refs/main").write_text("a" * 40)
    return write(folder / "snapshots" / ("a" * 40) / file)


def test_torchxrayvisions_densenet_gives_its_own_features_and_its_file_runs_no_code(tmp_path, monkeypatch):
    """The weights are drawn. That network is torchvision's with one channel, for pixels from -1,024 to 1,024."""
    name, theirs = "torchxrayvision/densenet121-res224-all", torchvision.models.densenet121(num_classes=18).eval()
    theirs.features.conv0 = torch.nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    file = in_the_hubs_cache(tmp_path, monkeypatch, name, "pytorch_model.bin")
    torch.save(theirs.state_dict(), file)
    backbone, images = load_pretrained(name, tmp_path), torch.randn(1, 1, 64, 64)
    rebuilt = backbone.architecture(2).build(1).restored(weights_of(backbone.with_head(2, 1)))
    expected = theirs.features((images * 0.225 + 0.45) * 2048 - 1024).relu()
    torch.testing.assert_close(rebuilt.features(images), expected, rtol=1e-3, atol=1e-2)
    assert "PadChest" in about_pretraining(str(backbone.architecture(2)))[0]

    torch.save(theirs, file)
    with pytest.raises(CxrError, match="does not give the backbone"):
        load_pretrained(name, tmp_path)


def test_a_chest_encoder_loads_by_its_hub_name_and_its_review_says_what_it_has_seen(tmp_path, monkeypatch):
    """The weights are drawn. They have RAD-DINO's shapes, and its mask token, which timm lacks."""
    with torch.device("meta"):
        shapes = timm.create_model("vit_base_patch14_dinov2").state_dict() | {"mask_token": torch.empty(1, 768)}
    file = in_the_hubs_cache(tmp_path, monkeypatch, "microsoft/rad-dino", "backbone_compatible.safetensors")
    save_file({name: torch.full(own.shape, 0.5, dtype=torch.bfloat16) for name, own in shapes.items()}, file)
    backbone = load_pretrained("microsoft/rad-dino", tmp_path)
    assert (backbone.width, backbone.input_side, backbone.network.blocks[11].ls2.gamma[0].item()) == (768, 224, 0.5)
    assert "NIH" in about_pretraining(f"5 × {Architecture(backbone.name, 2)}")[0]
    assert not about_pretraining("vit_base_patch14_dinov2.lvd142m+head2")


def test_a_backbone_that_draws_until_its_values_are_in_range_is_built_whatever_is_in_memory(monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *size, **options: empty(*size, **options).fill_(9))
    assert TimmBackbone("hiera_tiny_224").width == 768


def test_a_proxy_that_refuses_the_download_gets_advice_and_no_traceback(new_study, tmp_path, monkeypatch):
    study = new_study()
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("HF_HUB_OFF")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("HF_ENDPOINT", f"https://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        message = command(study.root, "cxr", "weights", status=1).stderr
        proxy.shutdown()
    assert "resnet18.tv_in1k are not on this machine" in message
    assert "train.recipes=[pneumonia-cnn]" in message
