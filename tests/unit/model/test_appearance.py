import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from cxr.imaging.phantoms import draw_phantom
from cxr.imaging.reader import to_square
from cxr.model.appearance import BANDS, Appearance, detail_strengths

DISEASE = np.eye(BANDS)[0] * 0.8
SCANNER = np.eye(BANDS)[1] * 0.4


def drawn(rng, count, shift=0.0):
    return rng.normal(0, 0.15, (count, BANDS)) + shift


@pytest.fixture
def known():
    rng = np.random.default_rng(0)
    return Appearance.of(np.r_[drawn(rng, 60), drawn(rng, 60, DISEASE)], np.arange(120) >= 60, np.arange(120))


@pytest.mark.parametrize(
    ("count", "shift", "said"),
    [(60, 0, False), (60, DISEASE, False), (60, SCANNER, True), (19, SCANNER, False), (5000, SCANNER / 5, False)],
)
def test_another_site_is_told_from_another_prevalence(known, count, shift, said):
    assert known.is_another_sites(drawn(np.random.default_rng(1), count, shift), count) == said


@pytest.mark.parametrize(("healthy", "ill", "said"), [(0, 0, False), (SCANNER, SCANNER, False), (SCANNER, 0, True)])
def test_only_a_scanner_of_one_class_parts_the_classes(known, healthy, ill, said):
    rng = np.random.default_rng(1)
    assert known.parts_the_classes([drawn(rng, 40, healthy), drawn(rng, 40, DISEASE + ill)], [40, 40]) == said


def test_a_class_of_two_patients_is_not_described():
    strengths = drawn(np.random.default_rng(0), 40)
    appearance = Appearance.of(strengths, np.arange(40) < 2, np.arange(40))
    assert appearance.means[1] == pytest.approx(strengths.mean(0), abs=1e-5)


def test_blur_weakens_fine_detail_and_exposure_changes_nothing():
    chest = to_square(draw_phantom(0, 0, diseased=False) / 255, 224)
    darker = np.asarray(Image.fromarray(chest).point(lambda level: round(0.8 * level)))
    plain, blurred, dark = detail_strengths(np.stack([chest, gaussian_filter(chest, 1.5), darker]), np.arange(3))
    assert blurred[0] < plain[0] - 0.5 and abs(blurred[-1] - plain[-1]) < 0.05
    assert dark == pytest.approx(plain, abs=0.05)
