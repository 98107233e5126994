"""A backbone from a function in the user's own file."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from networks import DEVICES, spots
from studies import STAGES, output, run_stages, study_of

from cxr.errors import CxrError
from cxr.model.onnx_export import export_onnx
from cxr.model.predictor import Model
from cxr.networks.classifier import weights_of
from cxr.networks.own_backbone import OwnBackbone
from cxr.networks.stored_graph import StoredGraph
from cxr.stages import code
from cxr.study import artifacts
from cxr.training.hyperparameters import Hyperparameters
from cxr.training.loop import fit

MANUALS = re.search(r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/backbones.md").read_text(), re.S)[1]
UNUSUAL = """
import torch
from torch import nn

class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.scale = nn.Conv2d(1, 8, 16, 16), torch.linspace(1, 2, 8)
        self.twice = nn.ModuleList([nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)] * 2)
        self.unused = nn.BatchNorm2d(3)

    def forward(self, images):
        images *= 0.5
        tokens = self.patches(images).flatten(2).transpose(1, 2) * self.scale + torch.arange(8, device=images.device)
        for layer in self.twice:
            tokens = layer(tokens)
        return tokens.transpose(1, 2).reshape(images.shape[0], 8, 4, 4)

class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(1, 8, 8, 8), nn.LayerNorm(8)
        self.pools = nn.ModuleList([nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(1)])

    def forward(self, images):
        maps = self.norm(self.first(images).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        maps = maps * sum(pool(maps) for pool in self.pools).sigmoid()
        maps[:, :, :2] = 0
        return maps

class HeldNorm(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(1, 4, 8, 8), nn.BatchNorm2d(4))
        self[1].running_var.fill_(50)

    def train(self, mode=True):
        return super().train(False)

class Branching(nn.Module):
    def forward(self, images):
        return images if images.mean() > 0 else -images

def pooled(): return nn.Sequential(nn.Conv2d(1, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
def ends_in_a_pool(): return nn.AdaptiveAvgPool2d(1)
def coloured(): return nn.Conv2d(3, 4, 3)
def failing(): return 1 / 0
def nothing(): pass

class ByBatch(nn.Module):
    def forward(self, images):
        return images - images.mean(0)
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "networks.py").write_text(UNUSUAL)
    return tmp_path / "networks.py"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """With the manual's function, whose file is then deleted."""
    folder = tmp_path_factory.mktemp("own")
    (file := folder / "networks.py").write_text(MANUALS)
    study = study_of(folder, range(40), f"finetune.backbone={file}:small_net", "finetune.input_size=64")
    run_stages(study, *STAGES)
    versions = code.code_versions(study)
    file.unlink()
    assert code.code_versions(study)["train"] != versions["train"]
    return study


@pytest.mark.xdist_group("own")
def test_its_model_scores_and_explains_without_the_file(trained):
    model, test = Model(artifacts.MODEL.at(trained)), output(trained, "predictions.csv").query("split == 'test'")
    assert re.fullmatch(r"2 × small_net-\w{8}\+head16\+normalised@64", model.spec.architecture)
    paths = [trained.root / path for path in test.query("status == 'ok'")["path"]]
    expected = test.query("status == 'ok'")["probability"].astype(float)
    np.testing.assert_allclose(model.predict(paths)["probability"], expected, atol=1e-4)
    assert model.explanations(model.stored(model.read(paths[0]))[None], model.spec.findings).std() > 0


@pytest.mark.long
@pytest.mark.xdist_group("own")
def test_its_model_is_exported(trained, tmp_path):
    """The export compares the graph's answers with the model's."""
    assert export_onnx(Model(artifacts.MODEL.at(trained)), tmp_path / "model.onnx").is_file()


@pytest.mark.parametrize("device", DEVICES)
def test_batch_norm_that_the_network_holds_keeps_its_statistics(file, device):
    backbone, settings = OwnBackbone.of(file, "HeldNorm", 64, seed=0), Hyperparameters(1, 4, 0.01)
    result = fit(backbone.architecture(2), settings, spots(16, 0), spots(8, 1), torch.device(device), None, backbone)
    assert result.weights["features.0.network.1.running_var"].tolist() == [50] * 4


@pytest.mark.parametrize("function", ["Attending", "Gated"])
def test_unusual_layers_are_stored_with_the_weights_that_training_leaves(file, function):
    backbone = OwnBackbone.of(file, function, 64, seed=0)
    assert not [value for value in vars(backbone.network).values() if isinstance(value, torch.Tensor)]
    network = backbone.with_new_head(2, 1).eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    rebuilt = backbone.architecture(2).build(1).restored(weights_of(network)).to(memory_format=torch.channels_last)
    for images in (torch.randn(count, 1, 64, 64) for count in (1, 5)):
        torch.testing.assert_close(rebuilt(images.clone()), network(images), rtol=1e-4, atol=1e-4)


def test_the_name_follows_the_layers_and_not_the_seed_or_the_comments(file):
    def built(text, seed=0):
        file.write_text(text)
        return OwnBackbone.of(file, "small_net", 64, seed)

    first, other_seed = built(MANUALS), built("# Ours.\n" + MANUALS, seed=1)
    assert first.name == other_seed.name != built(MANUALS.replace("ReLU", "GELU")).name
    assert first.digest() == built(MANUALS).digest() != built(MANUALS, seed=1).digest()
    assert first.digest() != built(MANUALS + "# As a new dropout would.").digest()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("", "has no function ''"),
        ("pooled", r"gives the shape \(2, 4\).*before its pooling"),
        ("ends_in_a_pool", "before its pooling"),
        ("coloured", "cannot take grey images of 64 pixels"),
        ("failing", r"in line \d+ of networks.py. ZeroDivisionError"),
        ("nothing", "returns a NoneType"),
        ("Branching", "cannot be stored"),
        ("ByBatch", "no statistics of the batch"),
    ],
)
def test_a_function_that_cannot_serve_is_refused_before_training(file, function, message):
    with pytest.raises(CxrError, match=message):
        OwnBackbone.of(file, function, 64, seed=0)


@pytest.mark.parametrize("operator", ["from_file.default", "save.default", "attrgetter", "__class__.__init__"])
def test_a_stored_graph_can_name_only_operators_that_compute(operator):
    with pytest.raises(CxrError, match="cannot hold the operator"):
        StoredGraph(json.dumps({"steps": [{"operator": operator}]}))
