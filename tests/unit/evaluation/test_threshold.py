import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import roc_curve

from cxr.errors import CxrError
from cxr.evaluation.cases import Cases
from cxr.evaluation.threshold import choose_threshold, how_set
from cxr.gate.sample_size import aim_of_threshold
from cxr.settings import PromotionSettings, ThresholdSettings


def choose(positives, negatives, groups=None, test=(150, 150), **settings):
    labels = np.repeat([1, 0], [len(positives), len(negatives)])
    groups = np.arange(len(labels)) if groups is None else [*groups, *["n"] * len(negatives)]
    scores = special.logit(np.append(positives, negatives)).clip(-40, 40)
    cases = Cases.of(pd.DataFrame({"label": labels, "group": groups, "score": scores, "predicted": 0}))
    aim = aim_of_threshold(cases.patients_by_class, test, PromotionSettings())
    return choose_threshold(cases, ThresholdSettings(**settings), aim)


def interleaved(count):
    """A negative just under each positive, so that no sensitivity is free."""
    positives = np.linspace(0.1, 0.9, count)
    return positives, positives - 1e-4


@pytest.mark.parametrize(
    ("count", "target", "missed"),
    [(200, 0.95, 10), (19, 0.95, 0), (20, 0.95, 1), (100, 0.07, 93), (50, 1, 0)],
)
def test_misses_no_more_than_the_target_allows(count, target, missed):
    positives, negatives = interleaved(count)
    assert negatives[missed] < choose(positives, negatives, sensitivity=target) < positives[missed]


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_scikit_learns_roc_under_ties(seed):
    rng = np.random.default_rng(seed)
    positives, negatives = rng.beta(4, 2, 80).round(2), rng.beta(2, 4, 60).round(2)
    alarms, found, _ = roc_curve([1] * 80 + [0] * 60, [*positives, *negatives], drop_intermediate=False)
    fewest_alarms = alarms[found >= 0.95].min()
    cut = choose(positives, negatives)
    assert np.mean(negatives >= cut) == fewest_alarms
    assert np.mean(positives >= cut) == found[alarms == fewest_alarms].max()
    cut = choose(positives, negatives, method="youden")
    assert np.mean(positives >= cut) - np.mean(negatives >= cut) == pytest.approx((found - alarms).max())


@pytest.mark.parametrize("settings", [{}, {"confidence": 0.95}, {"method": "youden"}, {"sensitivity": "auto"}])
def test_separated_classes_are_cut_in_the_middle_of_the_gap(settings):
    cut = choose(special.expit(np.linspace(4, 9, 200)), special.expit([-7, -2]), **settings)
    assert special.logit(cut) == pytest.approx(1)


def test_saturated_constant_and_inverted_probabilities():
    assert choose([1.0] * 5, [0.0] * 5) == pytest.approx(0.5)
    assert choose([1.0] * 5, [np.nextafter(1, 0)] * 5) == 1
    assert choose([0.3] * 5, [0.3] * 5) == pytest.approx(0.3)
    assert choose([0.1, 0.2], [0.8, 0.9]) == pytest.approx(0.1)
    for scores in ([[0.3] * 5] * 2, [[0.1, 0.2], [0.8, 0.9]], [[1.0] * 5, [0.0] * 5]):
        assert np.mean(np.array(scores[0]) >= choose(*scores, sensitivity="auto") - 1e-12) == 1


@pytest.mark.parametrize(("count", "rank"), [(59, 1), (200, 5)])
def test_confidence_takes_the_order_statistic(count, rank):
    positives, negatives = interleaved(count)
    assert negatives[rank - 1] < choose(positives, negatives, confidence=0.95) < positives[rank - 1]


def test_confidence_counts_patients_and_says_how_many_are_needed():
    with pytest.raises(CxrError, match=r"needs 59 positive patients .* has 58"):
        choose(*interleaved(116), groups=np.arange(58).repeat(2), confidence=0.95)


def test_confidence_takes_each_patients_hardest_image():
    positives, negatives = interleaved(400)
    cut = choose(positives, negatives, groups=np.tile(np.arange(200), 2), confidence=0.95)
    assert negatives[4] < cut < positives[4]


def test_certainty_cannot_be_had():
    with pytest.raises(CxrError, match=r"Lower threshold\.sensitivity"):
        choose(*interleaved(100), sensitivity=1, confidence=0.9)


def test_a_fixed_value_needs_no_data():
    assert choose([], [], method="fixed", value=0.3) == 0.3


@pytest.mark.parametrize(("positives", "negatives"), [([], []), ([0.5], []), ([], [0.5]), ([np.nan], [0.5])])
def test_a_split_that_cannot_give_a_threshold_is_refused(positives, negatives):
    with pytest.raises(CxrError, match="validation"):
        choose(positives, negatives)


@pytest.mark.parametrize(("count", "target", "alarms"), [(200, 0.9, 20), (19, 0.95, 0), (100, 0.07, 93)])
def test_a_fixed_specificity_is_held_with_the_most_sensitivity(count, target, alarms):
    positives, negatives = interleaved(count)
    cut = choose(positives, negatives, method="specificity", specificity=target)
    assert ((negatives >= cut).sum(), (positives >= cut).sum()) == (alarms, alarms + 1)


def test_many_easy_films_of_one_patient_do_not_raise_the_threshold():
    positives, negatives = interleaved(100)
    with_films = choose([*positives, *[0.99] * 100], negatives, groups=[*range(100), *[99] * 100])
    assert with_films == choose(positives, negatives)


def binormal(auc, count=2000):
    gap, quantiles = np.sqrt(2) * special.ndtri(auc), special.ndtri((np.arange(count) + 0.5) / count)
    return special.expit(gap + quantiles), special.expit(quantiles)


def rates_at_auto(auc, test):
    positives, negatives = binormal(auc)
    cut = choose(positives, negatives, test=test, sensitivity="auto")
    return np.mean(positives >= cut), np.mean(negatives < cut)


def test_auto_leaves_most_room_where_the_test_patients_are_fewest():
    few_ill, few_well = rates_at_auto(0.96, (100, 3000)), rates_at_auto(0.96, (3000, 100))
    assert few_ill[0] > 0.96 and 0.7 < few_ill[1] < 0.76
    assert 0.9 < few_well[0] < 0.94 and few_well[1] > 0.82


def test_auto_stays_at_the_usual_sensitivity_when_a_pass_is_sure_and_never_goes_under_the_floor():
    assert rates_at_auto(0.99, (3000, 3000))[0] == pytest.approx(0.95, abs=0.01)
    assert rates_at_auto(0.8, (150, 150))[0] == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"method": "fixed", "value": 0.3}, "typed into params.yaml, not chosen on validation"),
        ({"sensitivity": "auto"}, "best chance"),
        ({"sensitivity": "auto", "confidence": 0.9}, "sensitivity of 95% with 90% confidence"),
        ({"method": "specificity", "specificity": 0.8}, "specificity of 80%"),
    ],
)
def test_says_how_a_threshold_was_set(settings, words):
    assert words in how_set({f"threshold.{name}": value for name, value in settings.items()} | {"train.seed": 0})
