import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from cxr.evaluation.metrics import summarise
from cxr.evaluation.subgroups import subgroups
from cxr.gate.comparisons import Pair
from cxr.gate.findings import Evidence
from cxr.gate.looks import tail_at
from cxr.gate.sample_size import chance_of_passing
from cxr.gate.verdict import Judgement, judge
from cxr.promotion.cautions import about_shortfalls
from cxr.reports.figures import verdict_sentence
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


def judged(test, champion=None, anchor=None, probes=None, external=None, policy=POLICY, **more):
    pairs = [Pair(test, rival) if isinstance(rival, pd.DataFrame) else rival for rival in (champion, anchor)]
    probes = {"size": np.zeros(len(test))} if probes is None else probes
    judgement = judge({"pneumonia": Evidence(test, *pairs, probes, external or {})}, policy, **more)
    assert Judgement.model_validate_json(judgement.model_dump_json()) == judgement
    return judgement


def row(judgement, key):
    (found,) = (criterion for criterion in judgement.criteria if criterion.key == key)
    return found


def unmet(judgement):
    return {own.key: own.verdict for own in judgement.criteria if own.result not in ("pass", "not shown")}


def test_a_first_model_meets_no_rival():
    judgement = judged(cases())
    keys = [criterion.key for criterion in judgement.criteria]
    assert keys == ["sensitivity", "specificity", "refused", "auc_within_site", "beats_shortcuts", "subgroups"]
    assert (judgement.verdict, judgement.more_patients) == ("pass", None)


@pytest.mark.parametrize(
    ("missed", "verdict"), [(11, "pass"), (12, "inconclusive"), (28, "inconclusive"), (29, "fail")]
)
def test_the_sensitivity_floor_follows_scipys_one_sided_bounds(missed, verdict):
    judgement = judged(cases(200, missed=missed))
    estimate = row(judgement, "sensitivity").estimate
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(200 - missed, 200).proportion_ci(0.94))
    assert judgement.verdict == verdict


def test_the_specificity_floor_and_the_policys_limits():
    test = cases(alarms=70)
    assert unmet(judged(test)) == {"specificity": "fail"}
    assert judged(test, policy=PromotionSettings(min_specificity=0.5)).verdict == "pass"


def test_the_advice_knows_the_fewest_patients_that_can_pass():
    assert judged(cases(34, 10)).verdict == "pass"
    assert unmet(judged(cases(33, 9))) == {"sensitivity": "inconclusive", "specificity": "inconclusive"}
    chances = [chance_of_passing(1 - 1e-12, test, POLICY) for test in ((34, 10), (33, 10), (34, 9), (0, 0))]
    assert chances == pytest.approx([1, 0, 0, 0], abs=1e-3)


def test_many_images_of_few_patients_do_not_pass():
    assert unmet(judged(pd.concat([cases(20, 20)] * 10))) == {"sensitivity": "inconclusive"}


def test_more_patients_would_settle_it_and_fewer_would_not():
    more = judged(cases(50, 50, missed=3)).more_patients
    positives = 50 * (100 + more) / 100
    enough, too_few = (stats.beta.ppf(0.01, 0.94 * n, 0.06 * n + 1) for n in (positives, 0.95 * positives))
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
    assert row(judgement, "auc_vs_anchor").estimate.low == pytest.approx(0.03 ** (1 / 180) - 1)


def test_two_perfect_models_need_enough_patients():
    assert judged(cases(174, 174), cases(174, 174, seed=1)).verdict == "pass"
    judgement = judged(cases(170, 170), cases(170, 170, seed=1))
    assert (unmet(judgement), judgement.more_patients) == ({"auc_vs_champion": "inconclusive"}, 120)


def test_the_same_network_recalibrated_is_not_blocked():
    test = cases(80, 80)
    assert judged(test, test.assign(score=0.7 * test.score + 0.1)).verdict == "pass"


def test_equal_saturated_scores_are_not_taken_for_the_same_network():
    test = cases(80, 80).assign(score=lambda frame: 9 * np.sign(frame.score))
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
        [1.88 * error] * 2, rel=0.02
    )


def test_small_steps_down_fail_against_the_anchor():
    test = binormal(2.5, 0, cut=0.8)
    assert unmet(judged(test, binormal(2.6, 0, cut=0.8), binormal(4, 0))) == {"auc_vs_anchor": "fail"}


def test_a_comparison_on_no_cases_or_unscored_ones_does_not_pass():
    test = cases()
    for pair in (Pair(test[:0], test[:0]), Pair(test, test.assign(score=np.nan))):
        judgement = judged(test, pair, pair)
        assert list(unmet(judgement).values()) == ["inconclusive"] * 4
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


@pytest.mark.parametrize(("rate", "error"), [("sensitivity", "missed"), ("specificity", "alarms")])
@pytest.mark.parametrize(("errors", "verdict"), [(4, "pass"), (5, "inconclusive"), (15, "inconclusive"), (16, "fail")])
def test_a_rate_must_be_shown_to_be_within_the_margin_of_the_champions(rate, error, errors, verdict):
    criterion = row(judged(cases(200, 200, **{error: errors}), cases(200, 200)), f"{rate}_vs_champion")
    assert (criterion.estimate.value, criterion.verdict) == (pytest.approx(-errors / 200), verdict)
    # With losses alone, Tango's bound is Wilson's.
    assert -criterion.estimate.low == pytest.approx(stats.binomtest(errors, 200).proportion_ci(0.94, "wilson").high)


def test_clear_harm_in_a_subgroup_blocks_at_any_size():
    assert unmet(judged(with_site(15, missed=15)))["subgroups"] == "fail"
    assert unmet(judged(with_site(2, missed=2))) == {"subgroups": "fail"}


def test_what_was_not_shown_is_never_a_pass():
    for test in (cases(), with_site(10, missed=1)):
        judgement = judged(test)
        assert (judgement.verdict, row(judgement, "subgroups").result) == ("pass", "not shown")
        assert "not shown to hold up" in verdict_sentence(judgement)
    assert row(judged(cases(sex=["F", "M"] * 180)), "subgroups").result == "pass"


def test_kinds_of_disease_block_and_kinds_of_negative_do_not():
    kinds = ["viral"] * 10 + ["bacterial"] * 390 + ["any other finding|pneumocystis"] * 20 + ["no finding"] * 380
    assert "positive label viral" in row(judged(cases(400, 400, missed=10, kinds=kinds)), "subgroups").title
    assert judged(cases(400, 400, alarms=20, kinds=kinds)).verdict == "pass"


def test_each_external_set_has_its_own_verdict():
    external = {
        "sound": (cases(80, 50, missed=1), "pass"),
        "unsure": (cases(50, 50, missed=6), "not shown"),
        "one class": (cases(0, 200), "not shown"),
        "misses": (cases(29, 0, missed=29), "fail"),
        "alarms": (cases(0, 50, alarms=30), "fail"),
        "small": (cases(4, 10, missed=4), "fail"),
        "empty": (cases(0, 0), "inconclusive"),
        "unscored": (cases().assign(score=np.nan), "inconclusive"),
    }
    judgement = judged(cases(), external={name: frame for name, (frame, _) in external.items()})
    assert [row(judgement, f"external.{name}").result for name in external] == [own for _, own in external.values()]
    assert row(judgement, "external.alarms").limit == 0.7
    unsure = judged(cases(), external={"north": external["unsure"][0]})
    assert unsure.verdict == "pass" and "on the external set north" in verdict_sentence(unsure)


def refusing(test, rows):
    return test.assign(refusal=np.where(rows, "odd", ""), predicted=test["predicted"] | rows)


@pytest.mark.parametrize("refused", [0, 24, 80, 200])
def test_refusing_the_ill_never_raises_sensitivity(refused):
    test = refusing(cases(200, 200, missed=24), np.arange(400) < refused)
    expected = pytest.approx(1 - max(refused, 24) / 200)
    assert row(judged(test), "sensitivity").estimate.value == expected
    assert summarise(test).metrics["sensitivity"].value == expected


@pytest.mark.parametrize(("refused", "verdict"), [(20, "pass"), (21, "inconclusive"), (40, "fail")])
def test_refusals_of_the_healthy_are_limited_and_never_count_as_cleared(refused, verdict):
    judgement = judged(refusing(cases(200, 200), np.arange(400) >= 400 - refused))
    assert row(judgement, "specificity").estimate.value == pytest.approx(1 - refused / 200)
    assert (row(judgement, "refused").verdict, judgement.verdict) == (verdict, verdict)


def test_follow_up_films_weigh_no_more_than_their_patient_and_first_films_must_hold_alone():
    first = cases(400, 200, missed=50, date="2024-01-05")
    later = [first[:200].assign(date=f"2024-0{month}-01", score=3.0, predicted=1) for month in range(2, 6)]
    test = pd.concat([first, *later], ignore_index=True)
    judgement, summary = judged(test), summarise(test)
    assert summary.metrics["sensitivity"].value == pytest.approx(1150 / 1200)
    assert row(judgement, "sensitivity").estimate.value == pytest.approx(1 - 50 / 5 / 400)
    assert row(judgement, "first_sensitivity").estimate.value == summary.by_patient["first_sensitivity"].value == 0.875
    assert unmet(judgement) == {"first_sensitivity": "inconclusive"}


@pytest.mark.parametrize("link", [{"exam": [f"1.2.{number}" for number in range(200)]}, {"date": "2024-01-05"}])
def test_the_views_of_one_examination_make_one_call(link):
    one, other = cases(100, 100, missed=10, alarms=10, view="PA", **link), cases(100, 100, view="AP", **link)
    judgement = judged(pd.concat([one, other], ignore_index=True))
    assert [row(judgement, key).estimate.value for key in ("sensitivity", "specificity")] == pytest.approx([1, 0.9])


def test_the_auc_within_sites_compares_only_patients_of_one_site():
    test = binormal(1, 0, 600)
    test["scanner"] = np.where(np.random.default_rng(1).random(600) < 0.1 + 0.8 * test.label, "new", "old")
    test["score"] += 5 * (test.scanner == "new")
    parts = [part for _, part in test.groupby("scanner")]
    weights = [part.label.sum() * (1 - part.label).sum() / len(part) for part in parts]
    expected = np.average([roc_auc_score(part.label, part.score) for part in parts], weights=weights)
    criterion = row(judged(test), "auc_within_site")
    assert criterion.estimate.value == pytest.approx(expected) and criterion.verdict != "pass"
    assert roc_auc_score(test.label, test.score) > 0.9


def test_a_site_for_each_class_cannot_pass():
    judgement = judged(cases(site=["ward"] * 180 + ["screening"] * 180))
    assert unmet(judgement) == {"auc_within_site": "inconclusive", "beats_shortcuts": "inconclusive"}


def test_later_looks_need_more_and_all_looks_share_five_percent():
    assert sum(map(tail_at, range(1, 10_000))) < 0.05
    test = cases(200, missed=11)
    assert [judged(test, look=look).verdict for look in (1, 2)] == ["pass", "inconclusive"]
    assert unmet(judged(with_site(30, missed=8), look=40))["subgroups"] == "fail"


def test_corrections_cannot_earn_a_pass():
    first = cases(200, missed=22)
    corrected = first.assign(label=first.label.mask(first.index < 14, 0))
    assert judged(corrected).verdict == "pass"
    assert unmet(judged(corrected, first_labels=judged(first))) == {"first_labels": "inconclusive"}
    assert judged(corrected, first_labels=judged(cases())).verdict == "pass"


@pytest.mark.parametrize("date", ["", "2024", "1900-01-01"])
def test_without_true_dates_the_worst_film_stands_for_the_first(date):
    first = cases(400, 200, missed=50, date=date)
    judgement = judged(pd.concat([first, *[first[:200].assign(score=3.0, predicted=1)] * 4], ignore_index=True))
    criterion = row(judgement, "first_sensitivity")
    assert (criterion.estimate.value, criterion.result) == (0.875, "not shown")
    assert row(judgement, "sensitivity").estimate.value == pytest.approx(0.975)
    assert "first examination" in about_shortfalls(judgement, {}, POLICY)[0]


def test_neither_many_months_nor_a_blank_column_nor_a_large_external_set_hides_one_scanner():
    months = [f"{2020 + month // 12}-{1 + month % 12:02}-01" for month in np.arange(720) % 36]
    test = cases(360, 360, missed=3, scanner=["new"] * 3 + ["old"] * 717, date=months, sex=["F", "M"] * 360)
    assert "scanner new" in row(judged(test.assign(**{"subgroup.scanner": ""})), "subgroups").title
    external = cases(600, 100, missed=15, scanner=["new"] * 15 + ["old"] * 685)
    criterion = row(judged(cases(), external={"north": external}), "external.north")
    assert criterion.verdict == "fail" and "scanner new of the external set north" in criterion.title


def test_a_likely_shortfall_that_does_not_block_is_a_caution():
    test = cases(400, 400, alarms=20, kinds=["tb"] * 400 + ["pneumocystis"] * 20 + ["no finding"] * 380)
    judgement = judged(test, external={"north": cases(50, 50, missed=6)})
    external, kind = about_shortfalls(judgement, {"pneumonia": subgroups(test, 30)}, POLICY)
    assert "north" in external and "specificity for negative label pneumocystis (0.0%)" in kind
