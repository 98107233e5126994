import numpy as np
import pandas as pd
import pytest
import torch
from networks import chests, phantom_guard
from PIL import Image, ImageDraw
from refusal import noise
from sklearn.datasets import load_sample_images

from cxr.data.images import read_image, to_square
from cxr.data.phantoms import Site, draw_phantom
from cxr.training.batches import LabelledImages
from cxr.training.guard import fit_guard


def refusals(pictures, guard=None):
    return (guard or phantom_guard())(torch.from_numpy(np.array(pictures))).numpy()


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


def test_another_sites_radiographs_pass_even_mirrored_or_framed():
    site = Site("Elsewhere", "Another", gamma=1.6, blur=1.3, noise=0.04)
    drawn = [draw_phantom(number, 1, number % 2 == 1, site) / 255 for number in range(500, 540)]
    views = [view for chest in drawn for view in (chest, chest[:, ::-1], chest[12:-8, 10:-14], np.pad(chest, 12))]
    assert (refusals([to_square(view, 224) for view in views]) > 0).mean() <= 0.02


def test_a_wrong_pose_is_refused_with_its_reason():
    upright = chests(range(300, 320))
    assert set(refusals(255 - upright)) == {1}
    assert {code for turns in (1, 2, 3) for code in refusals(np.rot90(upright, turns, (1, 2)))} == {2}


@pytest.mark.parametrize("pictures", [lambda: noise(40), photographs, lambda: [*map(page, range(20))]])
def test_other_pictures_are_refused(pictures):
    assert (refusals(pictures()) > 0).mean() >= 0.95


def test_sakhas_guard_passes_cohens_frontals_and_refuses_its_ct(real_data):
    def stored(files):
        return np.array([to_square(read_image(file), 224) for file in files])

    own, rows = stored(sorted(real_data.glob("sakha-tb/train/*/*"))), np.arange(302)
    guard = fit_guard(*(LabelledImages(own, part, part % 2) for part in (rows[rows % 4 > 0], rows[::4])), seed=0)
    table = pd.read_csv(real_data / "cohen-covid/metadata.csv")
    refused = refusals(stored(real_data / "cohen-covid/images" / name for name in table["filename"]), guard) > 0
    assert refused[table["view"].isin(["PA", "AP", "AP Supine"])].mean() <= 0.02
    assert refused[table["modality"] == "CT"].sum() >= 8
