import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics as oracle
from sklearn.linear_model import LogisticRegression

from cxr.evaluation import curves
from cxr.evaluation.cases import Cases
from cxr.evaluation.intervals import Estimate
from cxr.evaluation.metrics import Summary, summarise
from cxr.evaluation.subgroups import Subgroup, subgroups

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def frame(labels, scores, **columns):
    scores = np.asarray(scores, dtype=float)
    unknown = dict.fromkeys(["sex", "age", "site", "view", "scanner", "date"], "")
    known = {
        "label": np.asarray(labels, dtype=int),
        "group": [f"p{row}" for row in range(len(scores))],
        "score": scores,
        "probability": special.expit(scores),
        "predicted": (scores >= -1).astype(int),
    }
    return pd.DataFrame(known | unknown | columns)


def noisy(images=400, gap=2.0, **columns):
    rng = np.random.default_rng(0)
    labels = rng.random(images) < 0.4
    return frame(labels, (gap * (labels - 0.5) + rng.normal(size=images)).round(1), **columns)


def test_values_equal_scikit_learns():
    cases = noisy()
    label, predicted, probability = cases.label, cases.predicted, cases.probability
    found, cleared = oracle.recall_score(label, predicted), oracle.recall_score(label, predicted, pos_label=0)
    local = np.where(label, 0.05 / label.mean(), 0.95 / (1 - label.mean()))
    line = LogisticRegression(C=np.inf, tol=1e-10).fit(cases[["score"]], label)
    summary = summarise(cases, prevalence=0.05)
    values = {name: estimate.value for name, estimate in summary.metrics.items()}

    assert special.expit(cases.score + values.pop("calibration_intercept")).mean() == pytest.approx(label.mean())
    assert values == pytest.approx(
        {
            "auc": oracle.roc_auc_score(label, cases.score),
            "average_precision": oracle.average_precision_score(label, cases.score),
            "accuracy": oracle.accuracy_score(label, predicted),
            "accuracy_at_half": oracle.accuracy_score(label, probability >= 0.5),
            "sensitivity": found,
            "specificity": cleared,
            "f1": oracle.f1_score(label, predicted),
            "ppv": oracle.precision_score(label, predicted),
            "npv": oracle.precision_score(label, predicted, pos_label=0),
            "ppv_at_prevalence": oracle.precision_score(label, predicted, sample_weight=local),
            "npv_at_prevalence": oracle.precision_score(label, predicted, pos_label=0, sample_weight=local),
            "loss": oracle.log_loss(label, probability),
            "brier": oracle.brier_score_loss(label, probability),
            "calibration_slope": line.coef_[0, 0],
        },
        rel=1e-5,
    )
    counts = [
        summary.true_negatives,
        summary.false_positives,
        summary.false_negatives,
        summary.true_positives,
    ]
    assert counts == oracle.confusion_matrix(label, predicted).ravel().tolist()


def test_intervals_near_scipys_bootstrap_of_patients():
    rng = np.random.default_rng(1)
    patient = np.arange(600).repeat(rng.integers(1, 5, 600))
    label = (rng.random(600) < 0.4)[patient] ^ (rng.random(len(patient)) < 0.1)
    score = 1.5 * (label - 0.5) + rng.normal(size=600)[patient] + 0.5 * rng.normal(size=len(patient))

    def figures(drawn):
        weight = np.bincount(drawn, minlength=600)[patient]
        return [
            oracle.roc_auc_score(label, score, sample_weight=weight),
            oracle.average_precision_score(label, score, sample_weight=weight),
            np.average((score >= -1) == label, weights=weight),
            np.average((special.expit(score) - label) ** 2, weights=weight),
        ]

    bootstrap = stats.bootstrap([np.arange(600)], figures, n_resamples=300, method="percentile", random_state=0)
    metrics = summarise(frame(label, score, group=patient)).metrics
    widths = [metrics[name].high - metrics[name].low for name in ("auc", "average_precision", "accuracy", "brier")]
    assert widths == pytest.approx(2 * 1.96 * bootstrap.standard_error, rel=0.12)


def test_copies_of_images_narrow_no_interval():
    cases = noisy()
    once, copied = summarise(cases, 0.1), summarise(pd.concat([cases] * 4), 0.1)
    assert (copied.images, copied.patients) == (1600, 400)
    for name, estimate in once.metrics.items():
        assert copied.metrics[name].low <= estimate.low + 0.03 * (estimate.high - estimate.low), name
        assert copied.metrics[name].high >= estimate.high - 0.03 * (estimate.high - estimate.low), name


def test_a_patient_with_both_labels_counts_in_both_classes():
    summary = summarise(frame([0, 1, 1, 0], [-2, 2, 2, -2], group=["a", "a", "a", "b"]))
    assert (summary.patients, summary.positive_patients, summary.negative_patients) == (2, 1, 2)


def test_perfect_separation_collapses_no_interval():
    metrics = summarise(frame([0] * 50 + [1] * 50, [-9] * 50 + [9] * 50), 0.05).metrics
    assert metrics["auc"].model_dump() == pytest.approx({"value": 1, "low": 0.025 ** (1 / 50), "high": 1})
    assert metrics.pop("calibration_slope") == Estimate()
    assert min(estimate.high - estimate.low for estimate in metrics.values()) > 0.003


def test_ranking_and_loss_survive_saturated_probabilities():
    metrics = summarise(frame([0, 0, 1, 1], [50, 60, 70, 80])).metrics
    assert (metrics["auc"].value, metrics["loss"].value) == pytest.approx((1, 27.5))


def test_sensitivity_follows_the_predicted_column():
    assert summarise(frame([1, 1], [5, 5], predicted=[0, 1])).metrics["sensitivity"].value == 0.5


def test_one_class_gives_only_the_figures_that_mean_something():
    metrics = summarise(frame([1, 1, 1], [2, 1, -3]), 0.1).metrics
    given = {name for name, estimate in metrics.items() if estimate.value is not None}
    assert given == {"accuracy", "accuracy_at_half", "sensitivity", "loss", "brier"}


def test_one_unscored_image_voids_every_metric():
    cases = noisy()
    cases.loc[0, "score"] = np.nan
    assert set(summarise(cases).metrics.values()) == {Estimate()}


@pytest.mark.parametrize(
    ("labels", "scores"),
    [
        ([], []),
        ([1], [0]),
        ([0, 0], [-3, -3]),
        ([0, 1], [1, -1]),
        ([0, 1] * 5, [0.3] * 10),
        ([0, 1] * 5, [-5] * 10),
        ([0, 1] * 5, [np.nan] * 10),
        ([0, 1, 1], [-np.inf, np.inf, 0]),
        ([0, 0, 1, 1], [-900, -800, 800, 900]),
        ([0, 1, 0, 1], [-900, -800, 800, 900]),
        ([0, 1, 0, 1], [-1e6, 0, 1e-9, 1e6]),
    ],
)
def test_odd_cases_give_ordered_figures_that_survive_json(labels, scores):
    cases = frame(labels, scores, sex="F")
    summary = summarise(cases, 0.1)
    assert Summary.model_validate_json(summary.model_dump_json()) == summary
    for name, estimate in summary.metrics.items():
        assert estimate.low is None or estimate.low <= estimate.value <= estimate.high, name
        assert estimate.low is None or estimate.low < estimate.high, name
    assert [group.summary.images for group in subgroups(cases, 30)] == ([len(labels)] if labels else [])
    for curve in (curves.roc, curves.precision_recall, curves.reliability):
        assert not curve(cases).isna().any(axis=None)


def test_a_label_that_is_not_binary_is_refused():
    with pytest.raises(ValueError, match="0 or 1"):
        Cases.of(frame([0, 2], [0, 1]))


def test_long_curves_are_thinned_and_keep_their_area():
    rng = np.random.default_rng(0)
    labels = rng.random(20_000) < 0.3
    cases = frame(labels, 2 * labels + rng.normal(size=20_000))
    roc, precision = curves.roc(cases), curves.precision_recall(cases)
    assert max(len(roc), len(precision)) <= curves.MOST_POINTS
    assert roc.iloc[[0, -1]].to_numpy().tolist() == [[0, 0], [1, 1]]
    area = oracle.auc(roc.false_positive_rate, roc.sensitivity)
    assert area == pytest.approx(oracle.roc_auc_score(labels, cases.score), abs=1e-3)
    area = oracle.auc(precision.sensitivity, precision.ppv)
    assert area == pytest.approx(oracle.average_precision_score(labels, cases.score), abs=1e-3)


def test_reliability_counts_each_tenth():
    cases = frame([0, 0, 0, 1, 1, 1], special.logit([0.02, 0.04, 0.06, 0.08, 0.9, 1 - 1e-16]))
    cases.loc[4:, "score"] = [special.logit(0.92), 50]
    table = curves.reliability(cases)
    assert table[["probability", "observed", "images"]].to_numpy() == pytest.approx(
        np.array([[0.05, 0.25, 4], [0.96, 1, 2]])
    )
    assert tuple(table.loc[0, ["low", "high"]]) == pytest.approx(stats.binomtest(1, 4).proportion_ci())


def test_subgroups_by_age_band_and_month():
    cases = frame(
        [0, 1] * 4,
        [-2, 2] * 4,
        age=["0.5", "4.9", "5", "17", "18", "90", "", "adult"],
        date=["2024-02-03", "2024-01-31", "2024-01", "2023", "", "", "", ""],
    )
    found = [(group.attribute, group.name, group.summary.images) for group in subgroups(cases, 1)]
    assert found == [
        *(("age band", name, 1) for name in ("under 1", "1–4", "5–11", "12–17", "18–39", "80 and over")),
        ("age band", "unknown", 2),
        ("month", "2023, month unknown", 1),
        ("month", "2024-01", 2),
        ("month", "2024-02", 1),
        ("month", "unknown", 4),
    ]


def test_a_subgroup_is_too_small_by_its_patients_not_its_images():
    cases = frame([0, 1] * 8, [-2, 2] * 8, sex=["F"] * 8 + ["M"] * 8, group=[*"abcdefgh", *"ijikilim"])
    women, men = subgroups(cases, 4)
    assert (women.too_small, men.too_small) == (False, True)
    assert women.summary == summarise(cases[:8])
    assert Subgroup.model_validate_json(men.model_dump_json()) == men
