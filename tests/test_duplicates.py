import os
from pathlib import Path

import numpy as np
import pytest
from near_duplicates import KINDS, altered_copy, distinct_pictures
from scipy import ndimage

from cxr.data.duplicates import near_duplicates
from cxr.data.images import to_square
from cxr.data.phantoms import draw_phantom


def texture(rng, scale):
    field = ndimage.gaussian_filter(rng.standard_normal((224, 224), dtype=np.float32), scale)
    return field / field.std()


@pytest.fixture(scope="module")
def chests():
    """Pictures that share their outline, as chests do, and differ only in faint detail."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[-1:1:224j, -1:1:224j]
    outline = 130 + 60 * np.tanh(4 * (np.hypot((abs(x) - 0.4) / 0.3, y / 0.7) - 1))
    return np.array([outline + 7 * texture(rng, 6) + 4 * texture(rng, 2) for _ in range(40)]).astype(np.uint8)


def pairs_in(pictures):
    return [(i, j) for i, j, _ in near_duplicates(np.asarray(pictures), np.arange(len(pictures)))]


@pytest.mark.parametrize("kind", KINDS)
def test_copies_are_paired_with_their_originals_and_nothing_else(chests, kind):
    rng = np.random.default_rng(1)
    copies = [altered_copy(chest, KINDS[kind], rng) for chest in chests[:10]]
    assert pairs_in([*chests, *copies]) == [(i, 40 + i) for i in range(10)]


def test_copies_are_shortlisted_among_many_phantoms_and_no_two_phantoms_are_paired():
    phantoms = [to_square(draw_phantom(n // 2, n % 2, n % 4 > 1) / 255, 224) for n in range(200)]
    rng = np.random.default_rng(5)
    copies = [altered_copy(phantom, KINDS["all at once"], rng) for phantom in phantoms[:20]]
    assert pairs_in([*phantoms, *copies]) == [(i, 200 + i) for i in range(20)]


def test_two_copies_cropped_at_opposite_corners_are_paired(chests):
    one, other = (ndimage.zoom(part, 224 / 213, order=1) for part in (chests[0, 11:, 11:], chests[0, :-11, :-11]))
    assert pairs_in([one, other, *chests[1:]]) == [(0, 1)]


def test_a_second_exposure_is_not_a_copy(chests):
    y, x = np.mgrid[:224, :224]
    breathed = ndimage.map_coordinates(chests[0], [y + 1.2 * np.sin(x / 25), x + 1.2 * np.sin(y / 25)], mode="nearest")
    assert pairs_in([chests[0], breathed]) == []


def test_a_shared_frame_and_marker_make_no_pair(chests):
    framed = chests.copy()
    framed[:, :25] = framed[:, -25:] = 0
    framed[:, 35:50, 20:60:4] = 255
    assert pairs_in(framed) == []


def test_featureless_pictures_make_no_pair():
    assert pairs_in([np.full((224, 224), level, np.uint8) for level in (0, 100, 255)]) == []


@pytest.mark.parametrize(("rows", "expected"), [([], []), ([2], []), ([0, 1], []), ([2, 0], [(0, 1)])])
def test_results_are_positions_in_the_rows_of_a_mapped_file(chests, tmp_path, rows, expected):
    copy = altered_copy(chests[0], KINDS["all at once"], np.random.default_rng(2))
    np.save(tmp_path / "pixels.npy", [chests[0], chests[1], copy])
    found = near_duplicates(np.load(tmp_path / "pixels.npy", mmap_mode="r"), np.array(rows, dtype=int))
    assert [(i, j) for i, j, _ in found] == expected


def test_order_changes_neither_pairs_nor_scores(chests):
    rng = np.random.default_rng(3)
    pictures = np.array([*chests, *(altered_copy(chests[i % 3], KINDS["all at once"], rng) for i in range(24))])
    rows = rng.permutation(len(pictures))
    shuffled = sorted((*sorted(rows[[i, j]]), score) for i, j, score in near_duplicates(pictures, rows))
    assert len(shuffled) >= 24
    assert shuffled == near_duplicates(pictures, np.arange(len(pictures)))


@pytest.mark.skipif("CXR_REAL_DATA" not in os.environ, reason="needs the real radiographs")
def test_kermany_test_split_has_copies_only_where_they_are_planted():
    """It holds the two most alike pairs of the whole set, both repeat exposures of one child."""
    _, pictures = distinct_pictures(Path(os.environ["CXR_REAL_DATA"]) / "kermany" / "test")
    rng = np.random.default_rng(4)
    copies = [altered_copy(picture, KINDS["all at once"], rng) for picture in pictures[:100]]
    found = set(pairs_in([*pictures, *copies]))
    assert found <= {(i, len(pictures) + i) for i in range(100)}
    assert len(found) >= 98
