import subprocess
import sys

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from cxr.errors import CxrError
from cxr.evaluation.calibration import Calibration, fit_calibration
from cxr.evaluation.operating_point import OperatingPoint

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def sample(images=500, slope=0.5, intercept=-1.0):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, images)
    return logits, (rng.random(images) < special.expit(slope * logits + intercept)).astype(int)


def test_recovers_overconfidence_and_a_shifted_prior():
    calibration = fit_calibration(*sample(50_000))
    assert (calibration.slope, calibration.intercept) == pytest.approx((0.5, -1), abs=0.03)


def test_equals_scikit_learn_on_platts_targets():
    logits, labels = sample()
    targets = np.where(labels, (labels.sum() + 1) / (labels.sum() + 2), 1 / ((1 - labels).sum() + 2))
    line = LogisticRegression(C=np.inf, tol=1e-10).fit(
        np.tile(logits, 2)[:, None], np.repeat([1, 0], len(labels)), np.append(targets, 1 - targets)
    )
    calibration = fit_calibration(logits, labels)
    assert (calibration.slope, calibration.intercept) == pytest.approx((line.coef_[0, 0], line.intercept_[0]))


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e-4, 30), (1e6, -1e7)])
def test_the_scale_of_the_logits_does_not_matter(scale, shift):
    logits, labels = sample()
    moved = scale * logits + shift
    expected = fit_calibration(logits, labels).probability(logits)
    assert fit_calibration(moved, labels).probability(moved) == pytest.approx(expected, abs=1e-6)


def test_perfect_separation_stops_at_platts_targets():
    calibration = fit_calibration([-30] * 8 + [30] * 18, [0] * 8 + [1] * 18)
    assert calibration.probability([-30, 30]) == pytest.approx([1 / 10, 19 / 20])


def test_an_inverted_network_is_not_flipped():
    logits, labels = sample(slope=-1)
    probability = fit_calibration(logits, labels).probability(logits)
    assert roc_auc_score(labels, probability) == roc_auc_score(labels, logits) < 0.1
    assert probability == pytest.approx(labels.mean(), abs=0.005)


def test_constant_logits_give_the_prevalence():
    calibration = fit_calibration([0.1] * 400, [1] * 100 + [0] * 300)
    assert calibration.probability([0.1]) == pytest.approx([0.25], abs=0.002)


@pytest.mark.parametrize(
    ("logits", "labels", "cause"),
    [([], [], "0 positive"), ([1, 2], [1, 1], "0 negative"), ([0, np.nan], [0, 1], "1 of 2")],
)
def test_a_split_that_cannot_be_fitted_is_refused_with_its_cause(logits, labels, cause):
    with pytest.raises(CxrError, match=cause):
        fit_calibration(logits, labels)


def test_extreme_logits_neither_overflow_nor_lose_their_order():
    calibration = Calibration.model_validate_json(Calibration(slope=2, intercept=1).model_dump_json())
    logits = np.array([-1e4, -0.5, 1e3, 1e4], dtype=np.float32)
    assert calibration.probability(logits).tolist() == [0, 0.5, 1, 1]
    assert calibration.score(logits).tolist() == [-19_999, 0, 2_001, 20_001]


def test_the_import_is_light():
    code = "import sys, cxr.evaluation.calibration; print(*{'scipy.optimize', 'sklearn', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_probabilities_hold_at_the_clinics_prevalence_and_the_study_still_looks_calibrated():
    rng = np.random.default_rng(0)
    study, clinic = (rng.random(200_000) < prevalence for prevalence in (0.5, 0.03))
    logits, at_clinic = (2 * ill + rng.normal(size=len(ill)) for ill in (study, clinic))
    calibration = fit_calibration(logits, study, prevalence=0.03)
    probability = calibration.probability(at_clinic)
    assert probability.mean() == pytest.approx(0.03, rel=0.03)
    assert clinic[probability > 0.3].mean() == pytest.approx(probability[probability > 0.3].mean(), rel=0.03)
    scores = OperatingPoint(finding="ill", calibration=calibration, threshold=0.5).scores(logits, study & False)
    assert scores["score"].to_numpy() == pytest.approx(fit_calibration(logits, study).score(logits))
    assert calibration.at_the_clinic(0.5) == pytest.approx(0.03, abs=1e-3)
