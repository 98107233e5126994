import pandas as pd
import pytest

from cxr.evaluation.outcomes import Outcomes, other_thresholds


def cases(*rows):
    frame = pd.DataFrame(rows, columns=["group", "label", "probability", "refusal"])
    return frame.assign(score=frame["probability"], predicted=(frame["probability"] >= 0.5).astype(int))


def test_patients_are_counted_whole_and_a_refusal_is_an_error():
    ill = [("a", 1, 0.9, ""), ("a", 1, 0.1, ""), ("b", 1, 0.1, ""), ("b", 1, 0.2, ""), ("c", 1, 0.9, "lateral")]
    healthy = [("d", 0, 0.1, ""), ("d", 0, 0.9, ""), ("e", 0, 0.1, ""), ("f", 0, 0.1, "lateral")]
    found = Outcomes.of(cases(*ill, ("g", 1, 0.8, ""), *healthy))
    assert (found.ill, found.missed, found.partly_missed, found.healthy, found.recalled) == (4, 2, 1, 3, 2)
    assert (found.sensitivity, found.specificity) == pytest.approx((1.5 / 4, 1.5 / 3))
    assert Outcomes.of(cases(*ill)) is None


def test_a_thousand_patients_and_their_net_benefit():
    outcomes = Outcomes(10, 1, 0, 10, 2, sensitivity=0.9, specificity=0.8)
    assert outcomes.among_a_thousand(0.1) == pytest.approx({"found": 90, "missed": 10, "recalled": 180, "cleared": 720})
    assert outcomes.at_worst().among_a_thousand(0.1)["missed"] == pytest.approx(44.5, abs=0.01)
    assert outcomes.net_benefit(0.1, 9) == pytest.approx(70)


def test_each_other_threshold_reaches_its_sensitivity():
    ill = [(f"i{number}", 1, number / 100, "") for number in range(1, 101)]
    healthy = [(f"h{number}", 0, number / 200, "") for number in range(100)]
    table = other_thresholds(cases(*ill, *healthy), shipped=0.5)
    assert list(table) == sorted(table, reverse=True)
    assert (table[0.5].missed, table[0.5].recalled) == (49, 0)
    assert [own.sensitivity for own in table.values()][1:] == pytest.approx([0.8, 0.85, 0.9, 0.95, 0.98, 1])
