from types import SimpleNamespace

from cxr.journal.looks import Look, record_look
from cxr.promotion.looks import use_of_test
from cxr.promotion.model_differences import not_permitted


def look(month, network, cut=0.0, test_set="first", model=None):
    when = f"2024-{month:02}-01T00:00:00+00:00"
    return Look(model=model or f"{network} {cut}", network=network, cuts=[cut], test_set=test_set, when=when)


def approvals(**verdicts):
    made = [(f"2024-{month[1:]:0>2}-15T00:00:00+00:00", verdict) for month, verdict in verdicts.items()]
    return SimpleNamespace(decisions=[SimpleNamespace(action="approve", when=when, verdict=own) for when, own in made])


def test_looks_count_from_the_last_promotion_on_a_pass_and_keep_their_place(new_study):
    study = new_study()
    looks = [
        look(1, "a"),
        look(2, "b"),
        look(3, "b", test_set="grown"),
        look(4, "b", test_set="grown", model="for another prevalence"),
        look(5, "b", cut=1.0, test_set="grown"),
        look(6, "c"),
    ]
    for own in [*looks, look(7, "a")]:
        record_look(study, own)

    def places(log):
        return [use_of_test(study, log, own).look for own in looks]

    assert places(approvals()) == places(approvals(m2="inconclusive")) == [1, 2, 3, 3, 4, 5]
    assert places(approvals(m2="pass")) == [1, 2, 1, 1, 2, 3]
    assert [use_of_test(study, approvals(), own).other_thresholds for own in looks] == [0, 0, 0, 0, 1, 0]


def test_a_change_is_permitted_by_its_name_or_a_pattern():
    changes = [("", "", "", kind) for kind in ("", "architecture", "software", "software", "train.lr", "train.seed")]
    assert not_permitted(changes, []) == ["architecture", "software", "train.lr", "train.seed"]
    assert not_permitted(changes, ["train.*", "software"]) == ["architecture"]
