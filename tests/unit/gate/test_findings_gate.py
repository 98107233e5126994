import pytest
from findings_simulation import STUDIES, rates
from test_gate import cases

from cxr.gate.comparisons import Pair
from cxr.gate.findings import Evidence, Unreported
from cxr.gate.verdict import judge
from cxr.promotion.cautions import about_gating, about_limits, about_unjudged
from cxr.promotion.review_record import Review
from cxr.reports.figures import finding_rows, markdown_summary, verdict_sentence
from cxr.settings import PromotionSettings


def evidence(test, champion=None):
    return Evidence(test, None if champion is None else Pair(test, champion), None, {"size": 0 * test["score"]})


def judged(findings, /, **policy):
    judgement = judge(findings, PromotionSettings(**policy))
    return judgement, {own.name: own.result for own in judgement.findings}


def test_a_successor_that_gains_on_average_and_loses_on_one_finding_fails():
    better = evidence(cases(400, 400), cases(400, 400, missed=30, alarms=60))
    findings = {"a": better, "b": better, "pneumothorax": evidence(cases(400, 400, missed=36), cases(400, 400))}
    judgement, results = judged(findings, min_sensitivity=0.8)
    assert (judgement.verdict, results) == ("fail", {"a": "pass", "b": "pass", "pneumothorax": "fail"})
    assert verdict_sentence(judgement) == "Fails on pneumothorax. Passes on a, b."

    chosen, results = judged(findings, findings=["a", "b"])
    assert (chosen.verdict, results["pneumothorax"]) == ("pass", "not chosen")
    assert "pneumothorax does not gate promotion, and is clearly worse" in about_unjudged(chosen)[0]
    for later in (chosen, judged({"a": better, "b": better})[0]):
        assert "had to pass too: pneumothorax" in about_gating(later, [Review.model_construct(judgement=judgement)])[0]


@pytest.mark.parametrize(("positives", "result"), [(33, "too rare to judge"), (34, "pass")])
def test_a_flawless_finding_is_shown_as_passed_only_with_enough_patients(positives, result):
    judgement, results = judged(
        {"a": evidence(cases()), "b": evidence(cases(positives)), "c": Unreported("Rare.", False)}
    )
    assert (judgement.verdict, results) == ("pass", {"a": "pass", "b": result, "c": "not reported"})
    assert bool(about_unjudged(judgement)) == (result != "pass")
    assert ("pass" in finding_rows(judgement)[2]) == (result == "pass")
    assert markdown_summary(judgement, 1, False, []).count("| pass |") == 1 + (result == "pass")


@pytest.mark.parametrize("policy", [{"findings": ["a", "b"]}, {"floors": {"b": {"min_sensitivity": 0.99}}}])
@pytest.mark.parametrize("rare", [evidence(cases(20)), evidence(cases(0)), Unreported("Rare.", False)])
def test_a_finding_that_the_board_names_is_never_set_aside(policy, rare):
    assert judged({"a": evidence(cases()), "b": rare}, **policy)[0].verdict == "inconclusive"


def test_a_rare_finding_blocks_only_by_clear_harm_to_the_ill():
    def verdict(**errors):
        return judged({"a": evidence(cases()), "b": evidence(cases(20, 400, **errors), cases(20, 400))})[0].verdict

    assert [verdict(missed=2), verdict(missed=7)] == ["pass", "fail"]
    assert judged({"a": evidence(cases()), "b": Unreported("Dropped.", True)})[0].verdict == "inconclusive"


def test_each_finding_has_its_own_floors_and_lowering_one_is_a_caution():
    test = evidence(cases(400, missed=60))
    assert judged({"a": test, "b": test}, floors={"a": {"min_sensitivity": 0.8}})[1] == {"a": "pass", "b": "fail"}
    general, own = {"min_sensitivity": 0.9}, {"min_sensitivity": 0.9, "min_sensitivity of a": 0.8}
    assert "min_sensitivity of a is 0.8, and was 0.9" in about_limits(own, [Review.model_construct(limits=general)])[0]
    assert about_limits(general, [Review.model_construct(limits=own)]) == []
    stricter = Review.model_construct(limits=own | {"min_sensitivity of a": 0.95})
    assert "of a is 0.9, and was 0.95" in about_limits(general, [stricter])[0]


def test_simulated_findings_are_judged_one_by_one():
    by_name = {study.name: study for study in STUDIES}
    assert rates(by_name["The same, with only three gating"], 20)["pass"] <= 0.1
    assert rates(by_name["Sound first model, three gating"], 20)["pass"] >= 0.8
