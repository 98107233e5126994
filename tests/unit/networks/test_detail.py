import numpy as np
import pytest
import torch
from networks import DEVICES
from scipy.ndimage import gaussian_filter

from cxr.imaging.phantoms import draw_phantom
from cxr.imaging.reader import to_square
from cxr.networks.detail import NormalisedDetail
from cxr.networks.preprocessing import standardised


def chest(side, sharpening=0.0):
    """A phantom with texture at every scale, as a real chest has, after an unsharp mask."""
    noise = np.random.default_rng(0).normal(size=(side, side))
    pixels = to_square(draw_phantom(1, 0, diseased=True) / 255, side) + 60 * gaussian_filter(noise, side / 112)
    pixels = pixels + sharpening * (pixels - gaussian_filter(pixels, side / 56))
    return standardised(torch.tensor(pixels, dtype=torch.float32)[None, None])


@pytest.mark.parametrize("side", [160, 224, 512])
def test_most_of_what_a_scanners_sharpening_changes_is_taken_out(side):
    plain, sharpened, normalised = chest(side), chest(side, sharpening=0.7), NormalisedDetail(side)
    assert (normalised(plain) - normalised(sharpened)).std() < 0.4 * (plain - sharpened).std()


@pytest.mark.parametrize("device", DEVICES)
def test_an_image_comes_out_the_same_in_any_batch_and_in_mixed_precision(device):
    normalised, images = NormalisedDetail(224).to(device), torch.cat([chest(224), chest(224, 2)]).to(device)
    with torch.autocast(device, torch.bfloat16):
        together = normalised(images)
    torch.testing.assert_close(together[:1], normalised(images[:1]), atol=1e-4, rtol=0)


def test_a_blank_picture_stays_blank():
    assert not NormalisedDetail(64)(torch.zeros(1, 1, 64, 64)).any()
