import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score, roc_curve

from cxr.evaluation.metrics import summarise
from cxr.gate.comparisons import Pair
from cxr.gate.sample_size import patients_needed, patients_needed_to_compare
from cxr.gate.verdict import Evidence, Judgement, judge
from cxr.settings import PromotionSettings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
POLICY = PromotionSettings()


def scored(label, score, cut=0.0, **columns):
    known = {"label": label, "group": [f"p{row}" for row in range(len(label))], "score": score}
    derived = {"probability": special.expit(score), "predicted": (score >= cut).astype(int)}
    return pd.DataFrame(known | derived | {"sex": "", "site": ""} | columns)


def cases(positives=180, negatives=180, missed=0, alarms=0, seed=0, **columns):
    """The first `missed` positives score like negatives, and the first `alarms` negatives like positives."""
    label = np.repeat([1, 0], [positives, negatives])
    wrong = np.append(np.arange(positives) < missed, np.arange(negatives) < alarms)
    score = np.where(label ^ wrong, 1, -1) * np.random.default_rng(seed).uniform(1, 5, len(label))
    return scored(label, score, **columns)


def binormal(gap, seed, images=2000, cut=1.0):
    label = np.arange(images) % 2
    return scored(label, gap * label + np.random.default_rng(seed).normal(size=images), cut)


def judged(test, champion=None, anchor=None, probes=None, external=None, policy=POLICY):
    pairs = [Pair(test, rival) if isinstance(rival, pd.DataFrame) else rival for rival in (champion, anchor)]
    probes = {"size": np.zeros(len(test))} if probes is None else probes
    judgement = judge({"pneumonia": Evidence(test, *pairs, probes, external or {})}, policy)
    assert Judgement.model_validate_json(judgement.model_dump_json()) == judgement
    return judgement


def row(judgement, key):
    (found,) = (criterion for criterion in judgement.criteria if criterion.key == key)
    return found


def unmet(judgement):
    return {criterion.key: criterion.verdict for criterion in judgement.criteria if criterion.verdict != "pass"}


def test_a_first_model_meets_no_rival():
    judgement = judged(cases())
    keys = [criterion.key for criterion in judgement.criteria]
    assert keys == ["sensitivity", "specificity", "beats_shortcuts", "subgroups"]
    assert (judgement.verdict, judgement.more_patients) == ("pass", None)


@pytest.mark.parametrize(
    ("missed", "verdict"), [(12, "pass"), (13, "inconclusive"), (27, "inconclusive"), (28, "fail")]
)
def test_the_sensitivity_floor_follows_scipys_one_sided_bounds(missed, verdict):
    judgement = judged(cases(200, missed=missed))
    estimate = row(judgement, "sensitivity").estimate
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(200 - missed, 200).proportion_ci(0.9))
    assert judgement.verdict == verdict


def test_the_specificity_floor_and_the_policys_limits():
    test = cases(alarms=70)
    assert unmet(judged(test)) == {"specificity": "fail"}
    assert judged(test, policy=PromotionSettings(min_specificity=0.5)).verdict == "pass"


def test_patients_needed_is_the_least_that_passes():
    assert patients_needed(POLICY) == (29, 9)
    assert judged(cases(29, 9)).verdict == "pass"
    assert unmet(judged(cases(28, 8))) == {"sensitivity": "inconclusive", "specificity": "inconclusive"}


def test_many_images_of_few_patients_do_not_pass():
    assert unmet(judged(pd.concat([cases(20, 20)] * 10))) == {"sensitivity": "inconclusive"}


def test_more_patients_would_settle_it_and_fewer_would_not():
    more = judged(cases(50, 50, missed=3)).more_patients
    positives = 50 * (100 + more) / 100
    enough, too_few = (stats.beta.ppf(0.05, 0.94 * n, 0.06 * n + 1) for n in (positives, 0.95 * positives))
    assert too_few < 0.9 < enough


def test_more_patients_does_not_promise_a_pass():
    below, on_the_limit = (row(judged(cases(100, missed=missed)), "sensitivity") for missed in (12, 10))
    assert below.more_patients > 0 and "as a fail" in below.note
    assert on_the_limit.more_patients is None and "no practical number" in on_the_limit.note


def test_a_fail_outweighs_an_open_question():
    judgement = judged(cases(20, alarms=90))
    assert unmet(judgement) == {"sensitivity": "inconclusive", "specificity": "fail"}
    assert (judgement.verdict, judgement.more_patients) == ("fail", None)


@pytest.mark.parametrize("images", [1, 3])
def test_two_perfect_models_pass_with_an_interval_that_has_not_collapsed(images):
    rows = np.arange(360).repeat(np.where(np.arange(360) % 4, 1, images))
    judgement = judged(cases().iloc[rows], cases(seed=1).iloc[rows], cases(seed=2).iloc[rows])
    assert judgement.verdict == "pass"
    assert row(judgement, "auc_vs_anchor").estimate.low == pytest.approx(0.05 ** (1 / 180) - 1)


def test_two_perfect_models_need_enough_patients():
    assert patients_needed_to_compare(POLICY) == 149
    assert judged(cases(149, 149), cases(149, 149, seed=1)).verdict == "pass"
    judgement = judged(cases(140, 140), cases(140, 140, seed=1))
    assert (unmet(judgement), judgement.more_patients) == ({"auc_vs_champion": "inconclusive"}, 17)


def test_the_same_network_recalibrated_is_not_blocked():
    test = cases(40, 40)
    assert judged(test, test.assign(score=0.7 * test.score + 0.1)).verdict == "pass"


def test_equal_saturated_scores_are_not_taken_for_the_same_network():
    test = cases(40, 40).assign(score=lambda frame: 9 * np.sign(frame.score))
    assert unmet(judged(test, test)) == {"auc_vs_champion": "inconclusive"}


def test_the_auc_difference_is_delongs():
    ours, theirs = binormal(1.5, 0, 800), binormal(1.5, 1, 800)
    positive = ours.label == 1
    wins = [
        np.greater.outer(*(frame.score[rows].to_numpy() for rows in (positive, ~positive))) for frame in (ours, theirs)
    ]
    gained = wins[0].astype(float) - wins[1]
    error = np.sqrt((gained.mean(0).var(ddof=1) + gained.mean(1).var(ddof=1)) / 400)
    estimate = row(judged(ours, theirs), "auc_vs_champion").estimate
    assert estimate.value == pytest.approx(roc_auc_score(positive, ours.score) - roc_auc_score(positive, theirs.score))
    assert (estimate.value - estimate.low, estimate.high - estimate.value) == pytest.approx(
        [1.96 * error] * 2, rel=0.02
    )


def test_small_steps_down_fail_against_the_anchor():
    test = binormal(2.5, 0, cut=0.8)
    assert unmet(judged(test, binormal(2.6, 0, cut=0.8), binormal(4, 0))) == {"auc_vs_anchor": "fail"}


def test_matched_specificity_is_read_from_both_rocs_at_the_champions_sensitivity():
    ours, theirs = binormal(2.2, 0, cut=0.5), binormal(3, 1, cut=1.3)
    matched = theirs.predicted[theirs.label == 1].mean()
    alarms = []
    for frame in (ours, theirs):
        rates, found, _ = roc_curve(frame.label, frame.score, drop_intermediate=False)
        alarms.append(rates[found >= matched].min())
    criterion = row(judged(ours, theirs), "specificity_at_matched_sensitivity")
    assert (criterion.estimate.value, criterion.verdict) == (pytest.approx(alarms[1] - alarms[0]), "fail")


@pytest.mark.parametrize(("alarms", "verdict"), [(10, "pass"), (11, "inconclusive"), (30, "fail")])
def test_matched_specificity_may_be_at_most_the_margin_lower(alarms, verdict):
    test = cases(200, 200, alarms=alarms)
    test.loc[(test.label == 0) & (test.score > 0), "score"] = 9
    assert row(judged(test, cases(200, 200, seed=1)), "specificity_at_matched_sensitivity").verdict == verdict


@pytest.mark.parametrize(("rate", "error"), [("sensitivity", "missed"), ("specificity", "alarms")])
@pytest.mark.parametrize(("errors", "verdict"), [(14, "pass"), (25, "fail")])
def test_a_loss_as_shipped_blocks_only_with_its_whole_interval(rate, error, errors, verdict):
    criterion = row(judged(cases(200, 200, **{error: errors}), cases(200, 200)), f"{rate}_vs_champion")
    assert (criterion.estimate.value, criterion.verdict) == (pytest.approx(-errors / 200), verdict)
    assert ("too uncertain" in criterion.note) == (verdict == "pass")


def test_a_comparison_on_no_cases_or_unscored_ones_does_not_pass():
    test = cases()
    for pair in (Pair(test[:0], test[:0]), Pair(test, test.assign(score=np.nan))):
        judgement = judged(test, pair, pair)
        assert list(unmet(judgement).values()) == ["inconclusive"] * 5
        assert (judgement.verdict, judgement.more_patients) == ("inconclusive", None)


def test_a_pair_out_of_step_is_refused():
    with pytest.raises(ValueError, match="row for row"):
        judged(cases(), cases()[::-1])


def test_every_probe_must_be_beaten():
    test = binormal(3, 0)
    weak, equal, better = (binormal(gap, 1).score.to_numpy() for gap in (1, 3, 6))
    assert judged(test, probes={"weak": weak}).verdict == "pass"
    for probe, verdict in (
        (equal, "inconclusive"),
        (test.score.to_numpy(), "inconclusive"),
        (weak * np.nan, "inconclusive"),
        (better, "fail"),
    ):
        criterion = row(judged(test, probes={"weak": weak, "border": probe}), "beats_shortcuts")
        assert criterion.verdict == verdict and "'border'" in criterion.note
    assert unmet(judged(test, probes={})) == {"beats_shortcuts": "inconclusive"}


def with_site(positives, missed):
    site = cases(positives, 0, missed, site="east", group=[f"e{number}" for number in range(positives)])
    return pd.concat([cases(600, 100, site="west"), site])


def test_a_subgroup_blocks_by_its_adjusted_upper_bound():
    judgement = judged(with_site(30, missed=8))
    criterion = row(judgement, "subgroups")
    assert (judgement.verdict, criterion.limit) == ("fail", 0.9)
    assert "site east" in criterion.title
    assert criterion.estimate.high == pytest.approx(stats.beta.ppf(1 - 0.05 / 3, 23, 8))
    # 7 of 30 would block without the adjustment for three checks.
    assert stats.beta.ppf(0.95, 24, 7) < 0.9
    assert judged(with_site(30, missed=7)).verdict == "pass"


def test_a_small_subgroup_is_not_checked_and_the_row_says_so():
    criterion = row(judged(with_site(29, missed=20)), "subgroups")
    assert criterion.verdict == "pass" and "Checked 1 of 2 subgroups" in criterion.note


def test_each_external_set_has_its_row():
    external = {
        "sound": cases(50, 50, missed=6),
        "misses": cases(50, 50, missed=15),
        "alarms": cases(0, 50, alarms=30),
        "small": cases(10, 10, missed=9),
        "empty": cases(0, 0),
        "unscored": cases().assign(score=np.nan),
    }
    judgement = judged(cases(), external=external)
    verdicts = [row(judgement, f"external.{name}").verdict for name in external]
    assert verdicts == ["pass", "fail", "fail", "pass", "inconclusive", "inconclusive"]
    assert row(judgement, "external.misses").estimate.high == pytest.approx(stats.beta.ppf(1 - 0.05 / 5, 36, 15))
    assert row(judgement, "external.alarms").limit == 0.7
    assert "10.0%, under its floor" in row(judgement, "external.small").note


@pytest.mark.parametrize(
    "test",
    [
        cases(0, 0),
        cases(200, 0),
        cases(0, 200),
        cases(1, 1),
        cases(group="one"),
        cases().assign(score=0.0, predicted=1),
        cases().assign(score=0.0),
        cases().assign(score=lambda frame: frame.score.mask(frame.index == 5)),
    ],
)
def test_degenerate_evidence_never_passes(test):
    assert judged(test).verdict != "pass"
    assert judged(test, test, test).verdict != "pass"


def test_a_refused_negative_is_never_counted_as_cleared():
    label = np.arange(400) % 2
    score = 8.0 * label - 4 + np.random.default_rng(0).normal(size=400)
    sound = pd.DataFrame(
        {"group": np.arange(400), "label": label, "score": score, "probability": 1 / (1 + np.exp(-score))}
    )
    sound = sound.assign(predicted=label, refusal="")
    out = (label == 0) & (np.arange(400) < 80)
    fussy = sound.assign(predicted=label | out, refusal=np.where(out, "odd", ""))
    assert summarise(fussy).metrics["accuracy_at_half"].value == pytest.approx(0.9)
    judgement = judge({"": Evidence(fussy, Pair(fussy, sound), None, {})}, PromotionSettings())
    (matched,) = (found for found in judgement.criteria if found.key == "specificity_at_matched_sensitivity")
    assert (matched.estimate.value, matched.verdict) == (pytest.approx(-0.2), "fail")
