import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cxr.config import SplitSettings
from cxr.data.cohort import BOTH_SIDES, CONFLICTING, JOINS_SPLITS, OVERLAPS, select
from cxr.data.ledger import Ledger
from cxr.data.splitting import assign, surplus
from cxr.errors import CxrError
from cxr.files import file_digest

USUAL = SplitSettings()
BLANK = {"status": "usable", "reason": "", "exam": "", "external": "", "given_split": "", "patient": ""}


def image(name, label=0, **facts):
    return {**BLANK, "path": name, "sha256": name, "picture": name, "label": label, **facts}


def patients(count, start=0, **facts):
    return [image(f"i{number}", number % 2, patient=f"p{number}", **facts) for number in range(start, start + count)]


def split_up(rows, path, shares=USUAL, near=()):
    """Every image by path, with its `split`, or its status if it is left out."""
    ledger = Ledger(path, None)
    selection = select(pd.DataFrame(rows), near, ledger)
    own = selection.cohort.query("external == ''")
    splits = assign(own, ledger, shares) if len(own) else pd.Series(dtype=str)
    ledger.record(own, splits, shares)
    return selection.images.assign(
        split=splits.reindex(selection.images.index).fillna(selection.images["status"])
    ).set_index("path")


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.json"


def test_the_published_split_sizes(ledger):
    result = split_up(patients(6388), ledger)
    assert result["split"].value_counts().to_dict() == {"train": 4471, "val": 1278, "test": 639}
    assert (pd.crosstab(result["split"], result["label"]).diff(axis=1)[1].abs() <= 1).all()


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


def test_only_the_locked_ledger_or_its_continuation_is_used(ledger):
    split_up(patients(20), ledger)
    old, old_md5 = ledger.read_bytes(), file_digest(ledger, "md5")
    split_up(patients(40), ledger)
    assert Ledger(ledger, old_md5).rounds[0] == json.loads(old)["rounds"][0]
    new_md5 = file_digest(ledger, "md5")
    ledger.write_bytes(old)
    with pytest.raises(CxrError, match="dvc pull"):
        Ledger(ledger, new_md5)
    ledger.write_text('{"format": 2}')
    with pytest.raises(CxrError, match="format version 2"):
        Ledger(ledger, None)


images = st.fixed_dictionaries(
    {
        "patient": st.sampled_from(["", "", *(f"p{number}" for number in range(25))]),
        "picture": st.integers(0, 70).map(str),
        "label": st.integers(0, 1),
        "status": st.sampled_from(["usable"] * 9 + ["pending"]),
        "given_split": st.sampled_from([""] * 6 + ["train", "val", "test"]),
    }
)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.lists(images, min_size=8, max_size=20), st.integers(0, 99)), min_size=2, max_size=3))
def test_over_months_nobody_moves_or_is_in_two_splits_and_order_is_nothing(tmp_path_factory, months):
    folder, rows, homes = tmp_path_factory.mktemp("ledgers"), [], {}
    for month, (new, seed) in enumerate(months):
        rng = np.random.default_rng(seed)
        rows = [
            row | {"label": int(rng.integers(2))} if rng.random() < 0.2 else row for row in rows if rng.random() < 0.8
        ]
        rows += [image(f"{month}-{number}", **facts) for number, facts in enumerate(new)]
        shares = SplitSettings(train=0.4, val=0.3, test=0.3, seed=seed)
        result = split_up(rows, folder / "ledger.json", shares)
        shuffled = split_up([rows[at] for at in rng.permutation(len(rows))], folder / "other.json", shares)
        assert shuffled["split"].to_dict() == result["split"].to_dict()
        assert split_up(rows, folder / "ledger.json", shares)["split"].to_dict() == result["split"].to_dict()

        used = result[result["status"] == "usable"]
        assert (used.groupby("group")["split"].nunique() == 1).all()
        for kind in ("patient", "picture"):
            for name, split in used.loc[used[kind] != "", [kind, "split"]].to_numpy():
                assert homes.setdefault((kind, name), split) == split
