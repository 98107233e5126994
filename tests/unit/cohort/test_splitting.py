import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from studies import write

from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.ledger import Ledger, read_rounds
from cxr.cohort.selection import BOTH_SIDES, CONFLICTING, JOINS_SPLITS, OVERLAPS, select
from cxr.cohort.splitting import assign, surplus
from cxr.errors import CxrError
from cxr.files import short_digest
from cxr.settings import SplitSettings

USUAL = SplitSettings()
BLANK = {"status": "usable"} | dict.fromkeys(
    ["reason", "exam", "external", "given_split", "patient", "date", "age", "sex"], ""
)


def image(name, label=0, **facts):
    return {**BLANK, "path": name, "sha256": name, "picture": name, "label": label, **facts}


def patients(count, start=0, **facts):
    return [image(f"i{number}", number % 2, patient=f"p{number}", **facts) for number in range(start, start + count)]


def split_up(rows, ledger, shares=USUAL, near=()):
    """Every image by path, with its `split`, or its status if it is left out."""
    selection = select(pd.DataFrame(rows), near, ledger)
    own = selection.cohort.query("external == ''")
    splits = assign(own, ledger, shares) if len(own) else pd.Series(dtype=str)
    ledger.record(own, splits, shares)
    return selection.images.assign(
        split=splits.reindex(selection.images.index).fillna(selection.images["status"])
    ).set_index("path")


@pytest.fixture
def ledger(tmp_path):
    return new_ledger(tmp_path)


def new_ledger(folder, rounds=()):
    return Ledger(StudyKey(write(folder / "key", "a secret")), rounds)


def test_the_published_split_sizes(ledger):
    result = split_up(patients(6388), ledger)
    assert result["split"].value_counts().to_dict() == {"train": 4471, "val": 1278, "test": 639}
    assert (pd.crosstab(result["split"], result["label"]).diff(axis=1)[1].abs() <= 1).all()


def test_a_new_id_on_a_known_picture_does_not_let_its_other_images_in_at_the_next_run(ledger):
    known = split_up(patients(40), ledger)
    trained, tested = (known.query("split == @split").iloc[0] for split in ("train", "test"))
    ties = [image("copy", trained["label"], patient="new", picture=trained["picture"])]
    ties += [image("own", patient="new"), image("tie", tested["label"], patient="new", picture=tested["picture"])]
    first, again = (split_up([*patients(40), *ties], ledger)["split"] for _ in range(2))
    assert (first.equals(again), first["own"]) == (True, JOINS_SPLITS)


def test_new_patients_fill_toward_new_shares_and_nobody_moves(ledger):
    first = split_up(patients(200), ledger)
    second = split_up(patients(400), ledger, SplitSettings(train=0.5, val=0.2, test=0.3, seed=9))
    assert second.loc[first.index, "split"].equals(first["split"])
    assert second["split"].value_counts().to_dict() == {"train": 200, "val": 80, "test": 120}


def test_patients_with_many_images_reach_every_split(ledger):
    rows = [
        image(f"i{patient}-{n}", patient % 2, patient=f"p{patient}")
        for patient in range(200)
        for n in range(1 + patient % 7)
    ]
    result = split_up(rows, ledger)
    assert result["split"].value_counts(normalize=True).to_dict() == pytest.approx(
        {"train": 0.7, "val": 0.2, "test": 0.1}, abs=0.01
    )
    assert result.groupby("split")["patient"].apply(lambda names: names.value_counts().mean()).between(3, 5).all()


def test_given_folders(ledger):
    rows = [
        *patients(100, given_split="train"),
        *patients(6, 100, given_split="test"),
        *patients(4, 106, given_split="val"),
    ]
    rows += [
        image("same patient", patient="p100", given_split="train"),
        image("same picture", 1, picture="i101", given_split="train"),
    ]
    result = split_up(rows, ledger)["split"]
    assert set(result.index[result == "test"]) == {f"i{number}" for number in range(100, 106)}
    assert list(result[["same patient", "same picture"]]) == [BOTH_SIDES] * 2
    assert (result == "val").sum() == 22

    late = split_up([*rows, image("late", patient="p0", given_split="test")], ledger)["split"]
    assert (late["late"], late["i0"]) == (BOTH_SIDES, result["i0"])


def test_a_large_validation_folder_is_kept_and_test_is_drawn_from_train(ledger):
    result = split_up([*patients(160, given_split="train"), *patients(40, 160, given_split="val")], ledger)
    assert list(result["split"] == "val") == list(result["given_split"] == "val")
    assert (result["split"] == "test").sum() == 20


def test_a_duplicate_that_joins_splits_goes_with_the_held_out_patient(ledger):
    first = split_up(patients(100), ledger).query("label == 0")
    trained, tested = (first.query("split == @split").iloc[0] for split in ("train", "test"))
    rows = [
        *patients(100),
        image("bridge", patient=trained.patient),
        image("later", patient=tested.patient),
        image("fine", patient=trained.patient),
    ]
    for _ in range(2):
        result = split_up(rows, ledger, near=[("bridge", tested.name)])["split"]
        assert set(result.index[result == JOINS_SPLITS]) == {"bridge", "later", tested.name}
        assert list(result[[trained.name, "fine"]]) == ["train", "train"]


def test_conflicting_copies_padded_ids_and_external_overlap(ledger):
    rows = [
        *patients(40),
        image("a", 0, patient="007"),
        image("b", 1, patient="7"),
        image("copy", 1, picture="i0"),
    ]
    rows += [
        image("far", external="x"),
        image("overlap", 1, external="x"),
        image("known", external="x", patient="p3"),
    ]
    result = split_up(rows, ledger, near=[("overlap", "i1")])
    assert list(result.loc[["i0", "copy", "overlap", "known", "far"], "status"]) == [
        CONFLICTING,
        CONFLICTING,
        OVERLAPS,
        OVERLAPS,
        "usable",
    ]
    assert result.loc["a", "group"] == result.loc["b", "group"]


def test_undersampling_evens_each_split(ledger):
    result = split_up([image(f"i{number}", int(number % 4 == 0)) for number in range(400)], ledger).reset_index()
    kept = result[~surplus(result, 0)]
    assert pd.crosstab(kept["split"], kept["label"]).to_dict("index") == {
        "train": {0: 70, 1: 70},
        "val": {0: 20, 1: 20},
        "test": {0: 10, 1: 10},
    }


def test_a_ledger_of_format_1_keeps_its_splits_under_the_key_and_under_no_other(tmp_path):
    old = {"continues": "0" * 32, "settings": {}, "train": [], "val": [], "test": [short_digest("patient:p0")]}
    key = StudyKey(write(tmp_path / "key", "a secret"))
    rounds, files = read_rounds(json.dumps({"format": 1, "rounds": [old]}).encode(), key)
    assert ("0" * 32 in files, short_digest("patient:p0") in json.dumps(rounds)) == (True, False)
    assert Ledger(key, rounds).splits_of(pd.DataFrame(patients(2))) == [{"test"}, set()]
    with pytest.raises(CxrError, match="another key"):
        Ledger(StudyKey(write(tmp_path / "other", "another")), rounds)


def test_a_patient_whom_two_copies_split_differently_is_used_in_neither(tmp_path):
    copies = [new_ledger(tmp_path), new_ledger(tmp_path)]
    here, there = (split_up(patients(60), copies[seed], SplitSettings(seed=seed))["split"] for seed in (0, 1))
    joined = split_up(patients(60), new_ledger(tmp_path, [*copies[0].rounds, *copies[1].rounds]))["split"]
    assert 0 < (here != there).sum() < 60
    assert joined.equals(here.where(here == there, JOINS_SPLITS))


images = st.fixed_dictionaries(
    {
        "patient": st.sampled_from(["", "", *(f"p{number}" for number in range(25))]),
        "picture": st.integers(0, 70).map(str),
        "label": st.integers(0, 1),
        "status": st.sampled_from(["usable"] * 9 + ["pending"]),
        "given_split": st.sampled_from([""] * 6 + ["train", "val", "test"]),
    }
)


@settings(max_examples=25, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(st.lists(st.tuples(st.lists(images, min_size=8, max_size=20), st.integers(0, 99)), min_size=2, max_size=3))
def test_over_months_nobody_moves_or_is_in_two_splits_and_order_is_nothing(tmp_path_factory, months):
    folder, rows, homes = tmp_path_factory.mktemp("ledgers"), [], {}
    ledger, other = new_ledger(folder), new_ledger(folder)
    for month, (new, seed) in enumerate(months):
        rng = np.random.default_rng(seed)
        rows = [
            row | {"label": int(rng.integers(2))} if rng.random() < 0.2 else row for row in rows if rng.random() < 0.8
        ]
        rows += [image(f"{month}-{number}", **facts) for number, facts in enumerate(new)]
        shares = SplitSettings(train=0.4, val=0.3, test=0.3, seed=seed)
        result = split_up(rows, ledger, shares)
        shuffled = split_up([rows[at] for at in rng.permutation(len(rows))], other, shares)
        assert shuffled["split"].to_dict() == result["split"].to_dict()
        assert split_up(rows, ledger, shares)["split"].to_dict() == result["split"].to_dict()

        used = result[result["status"] == "usable"]
        assert (used.groupby("group")["split"].nunique() == 1).all()
        for kind in ("patient", "picture"):
            for name, split in used.loc[used[kind] != "", [kind, "split"]].to_numpy():
                assert homes.setdefault((kind, name), split) == split
