import numpy as np
import pytest
import torch
from laterals import draw_lateral
from networks import chests, phantom_guard
from PIL import Image, ImageDraw
from refusal import FRAMINGS, cohen, guard_of, noise, reframed, stored
from sklearn.datasets import load_sample_images

from cxr.guard.network import Guard
from cxr.guard.verdict import refusal_codes
from cxr.imaging.phantoms import Site, draw_phantom
from cxr.imaging.reader import to_square


def refusals(pictures, guard=None):
    return refusal_codes(guard or phantom_guard(), torch.from_numpy(np.array(pictures))).numpy()


def page(seed):
    rng, sheet = np.random.default_rng(seed), Image.new("L", (420, 594), 255)
    for top in range(40, rng.integers(200, 560), 16):
        ImageDraw.Draw(sheet).text((40, top), "No focal consolidation. " * rng.integers(1, 4), fill=0)
    return to_square(np.asarray(sheet) / 255, 224)


def photographs():
    greys = [photo.mean(2) / 255 for photo in load_sample_images().images]
    return [
        to_square(grey[top:, left : left + 400], 224) for grey in greys for top in (0, 90) for left in range(0, 240, 40)
    ]


def side_views():
    return [to_square(draw_lateral(seed) / 255, 224) for seed in range(20)]


def test_another_sites_radiographs_pass_even_mirrored_or_framed():
    site = Site("Elsewhere", "Another", gamma=1.6, blur=1.3, noise=0.04)
    drawn = [draw_phantom(number, 1, number % 2 == 1, site) / 255 for number in range(500, 540)]
    views = [view for chest in drawn for view in (chest, chest[:, ::-1], chest[12:-8, 10:-14], np.pad(chest, 12))]
    assert (refusals([to_square(view, 224) for view in views]) > 0).mean() <= 0.02


def test_a_wrong_pose_is_refused_with_its_reason():
    upright = chests(range(300, 320))
    assert set(refusals(255 - upright)) == {1}
    assert {code for turns in (1, 2, 3) for code in refusals(np.rot90(upright, turns, (1, 2)))} == {2}


@pytest.mark.parametrize("pictures", [lambda: noise(40), photographs, side_views, lambda: [*map(page, range(20))]])
def test_other_pictures_are_refused(pictures):
    assert (refusals(pictures()) > 0).mean() >= 0.95


@pytest.mark.parametrize("framing", FRAMINGS)
def test_framing_that_training_never_showed_passes(framing):
    assert (refusals(reframed(chests(range(400, 450)), framing)) > 0).mean() <= 0.02


def test_a_guard_stored_before_borders_were_trimmed_still_sees_the_whole_picture():
    weights = phantom_guard().state_dict()
    earlier = Guard.restored(weights, trims_borders=False)
    framed = torch.from_numpy(reframed(chests(range(2)), "black bands"))
    assert torch.equal(earlier.thumbnails(framed), torch.nn.functional.avg_pool2d(framed[:, None] / 255, 7))
    assert torch.equal(Guard.restored(weights).logits(framed), phantom_guard().logits(framed))


def test_sakhas_guard_passes_cohens_frontals_and_refuses_its_ct_and_laterals(real_data):
    guard, upright = guard_of(stored(real_data.glob("sakha-tb/*/*/*"))), cohen(real_data, "PA", "AP", "AP Supine")
    for pictures in (upright, reframed(upright, "black bands"), reframed(upright, "collimated")):
        assert (refusals(pictures, guard) > 0).mean() <= 0.02
    assert (refusals(cohen(real_data, "Axial", "Coronal"), guard) > 0).sum() >= 8
    assert refusals(cohen(real_data, "L"), guard).all()
