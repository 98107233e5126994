import os
from pathlib import Path

import numpy as np
import pytest
from near_duplicates import KINDS, altered_copy, distinct_pictures, in_pose
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cxr.audit.duplicates import near_duplicates
from cxr.imaging.phantoms import draw_phantom
from cxr.imaging.reader import to_square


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
    assert pairs_in([*chests[:14], *copies]) == [(i, 14 + i) for i in range(10)]


def test_copies_are_shortlisted_among_many_phantoms_and_no_two_phantoms_are_paired():
    phantoms = [to_square(draw_phantom(n // 2, n % 2, n % 4 > 1) / 255, 224) for n in range(200)]
    rng = np.random.default_rng(5)
    copies = [altered_copy(phantom, KINDS["posed, all at once"], rng) for phantom in phantoms[:20]]
    assert pairs_in([*phantoms, *copies]) == [(i, 200 + i) for i in range(20)]


@pytest.mark.parametrize("pose", range(16))
def test_each_pose_is_found_in_a_set_of_two(chests, pose):
    assert pairs_in([chests[pose], in_pose(chests[pose], pose)]) == [(0, 1)]


def test_a_set_with_no_usual_way_up_is_searched_as_well():
    """Textures fit the set's template about equally in many poses, and a crop changes which is best."""
    rng = np.random.default_rng(6)
    pictures = [(128 + 15 * texture(rng, 8) + 6 * texture(rng, 2)).astype(np.uint8) for _ in range(150)]
    copies = [altered_copy(picture, ["crop", "pose"], rng) for picture in pictures[:30]]
    assert pairs_in([*pictures, *copies]) == [(i, 150 + i) for i in range(30)]


def test_many_posed_copies_of_each_picture_join_into_one_group(chests, monkeypatch):
    """The eight poses of each version fill each other's shortlists."""
    monkeypatch.setattr("cxr.audit.duplicates._PAIRS_IN_A_SMALL_SET", 0)
    rng = np.random.default_rng(7)
    versions = [version for chest in chests[:4] for version in (chest, altered_copy(chest, ["tilt", "crop"], rng))]
    pairs = np.array(pairs_in([in_pose(version, pose) for version in versions for pose in range(0, 16, 2)]))
    _, groups = connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(64, 64)), directed=False)
    assert groups.tolist() == np.repeat(range(4), 16).tolist()


def test_a_symmetric_picture_is_paired_once(chests):
    symmetric = np.hstack([chests[0, :, :112], chests[0, :, 111::-1]])
    assert pairs_in([symmetric, 255 - symmetric]) == [(0, 1)]


def test_fine_detail_settles_the_mirror_of_a_nearly_symmetric_picture(chests):
    rng = np.random.default_rng(8)
    pictures = [(chest / 2 + chest[:, ::-1] / 2 + 4 * texture(rng, 1)).astype(np.uint8) for chest in chests]
    copies = [altered_copy(picture[:, ::-1], ["crop"], rng) for picture in pictures[:10]]
    assert pairs_in([*pictures, *copies]) == [(i, 40 + i) for i in range(10)]


def test_shared_black_corners_make_no_pair(chests):
    assert pairs_in([ndimage.rotate(chest, 15, reshape=False, order=1) for chest in chests]) == []


def test_two_copies_cropped_at_opposite_corners_are_paired(chests):
    one, other = (ndimage.zoom(part, 224 / 213, order=1) for part in (chests[0, 11:, 11:], chests[0, :-11, :-11]))
    assert pairs_in([one, other, *chests[1:]]) == [(0, 1)]


@pytest.mark.parametrize("pose", [0, 13])
def test_a_second_exposure_is_not_a_copy(chests, pose):
    y, x = np.mgrid[:224, :224]
    breathed = ndimage.map_coordinates(chests[0], [y + 1.2 * np.sin(x / 25), x + 1.2 * np.sin(y / 25)], mode="nearest")
    assert pairs_in([chests[0], in_pose(breathed, pose)]) == []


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
    pictures = np.array([*chests, *(altered_copy(chests[i % 3], KINDS["tilted, posed, all"], rng) for i in range(24))])
    rows = rng.permutation(len(pictures))
    shuffled = sorted((*sorted(rows[[i, j]]), score) for i, j, score in near_duplicates(pictures, rows))
    assert len(shuffled) >= 24
    assert shuffled == near_duplicates(pictures, np.arange(len(pictures)))


@pytest.mark.skipif("CXR_REAL_DATA" not in os.environ, reason="needs the real radiographs")
def test_kermany_test_split_has_copies_only_where_they_are_planted():
    """It holds the two most alike pairs of the whole set, both repeat exposures of one child."""
    _, pictures = distinct_pictures(Path(os.environ["CXR_REAL_DATA"]) / "kermany" / "test")
    rng = np.random.default_rng(4)
    copies = [altered_copy(picture, KINDS["tilted, posed, all"], rng) for picture in pictures[:100]]
    found = set(pairs_in([*pictures, *copies]))
    assert found <= {(i, len(pictures) + i) for i in range(100)}
    assert len(found) >= 98
