import pytest
import torch
from torch import nn

import cxr
from cxr.networks.cnns import CNNS
from cxr.networks.preprocessing import logits_and_features, resized, standardised

LAYERS = {
    "pneumonia-cnn": [
        *[("conv", 32, 222, 222), ("pool", 32, 111, 111), ("conv", 64, 109, 109), ("pool", 64, 54, 54)],
        *[
            ("conv", 128, 52, 52),
            ("pool", 128, 26, 26),
            ("flat", 86_528),
            ("dense", 128),
            ("drop", 128),
            ("dense", 2),
        ],
    ],
    "covid-cnn": [
        *[("conv", 32, 73, 73), ("pool", 32, 71, 71), ("conv", 32, 69, 69), ("pool", 32, 68, 68)],
        *[
            ("conv", 64, 66, 66),
            ("conv", 64, 62, 62),
            ("conv", 64, 60, 60),
            ("pool", 64, 30, 30),
            ("flat", 57_600),
        ],
        *[("dense", 64), ("drop", 64), ("dense", 64), ("drop", 64), ("dense", 1)],
    ],
}
PARAMETERS = {"pneumonia-cnn": 11_169_218, "covid-cnn": 3_860_257}
KINDS = {nn.Conv2d: "conv", nn.MaxPool2d: "pool", nn.Flatten: "flat", nn.Linear: "dense", nn.Dropout: "drop"}


@pytest.fixture(params=CNNS)
def name(request):
    torch.manual_seed(0)
    return request.param


def test_every_layer_has_its_published_shape(name):
    network = cxr.models.build(name)
    values, seen = torch.zeros(1, 3, network.input_side, network.input_side), []
    for layer in (*network.features, *network.head):
        values = layer(values)
        seen += [(kind, *values.shape[1:]) for layer_type, kind in KINDS.items() if isinstance(layer, layer_type)]
    assert seen == LAYERS[name]
    assert sum(parameter.numel() for parameter in network.parameters()) == PARAMETERS[name]
    assert {layer.p for layer in network.head if isinstance(layer, nn.Dropout)} == {0.5}


def test_one_grey_channel_and_early_pooling_give_the_published_result(name):
    network = cxr.models.build(name).eval()
    grey = torch.randn(2, 1, network.input_side, network.input_side)
    values = grey.repeat(1, 3, 1, 1)
    layers = [layer for layer in (*network.features, *network.head) if not isinstance(layer, nn.ReLU)]
    for layer in layers[:-1]:
        values = layer(values).relu() if isinstance(layer, nn.Conv2d | nn.Linear) else layer(values)
    outputs = layers[-1](values)
    published = outputs.softmax(1)[:, 1] if outputs.shape[1] == 2 else outputs[:, 0].sigmoid()
    torch.testing.assert_close(network.logits(grey)[:, 0].sigmoid(), published)


def test_a_score_does_not_depend_on_its_batch(name):
    network, pixels = cxr.models.build(name), torch.randint(256, (3, 224, 224), dtype=torch.uint8)
    torch.testing.assert_close(
        logits_and_features([network], pixels)[0][:, 1:2], logits_and_features([network], pixels[1:2])[0]
    )


def test_exposure_is_standardised_away():
    images = resized(torch.randint(256, (2, 224, 224), dtype=torch.uint8), 150)
    torch.testing.assert_close(standardised(images * 0.5 + 0.2), standardised(images), atol=1e-3, rtol=0)


def test_an_unknown_architecture_lists_the_known_ones():
    with pytest.raises(cxr.CxrError, match="pneumonia-cnn, covid-cnn"):
        cxr.models.build("resnet")
