import numpy as np
import pandas as pd
import pytest

from cxr.cohort.split_plan import planned_folds, planned_shares, validation_folds
from cxr.settings import SplitSettings

AUTO = {"train": "auto", "val": "auto", "test": "auto"}


def study(patients, images_each=1, **columns):
    group = np.arange(patients).repeat(images_each)
    split = np.where(group // 2 % 5 == 0, "val", "train")
    return pd.DataFrame({"group": group, "label": group % 2, "split": split, "given_split": ""} | columns)


@pytest.mark.parametrize(
    ("patients", "given", "shares"),
    [
        (800, {}, (0.52, 0.13, 0.35)),
        (6388, {}, (0.552, 0.138, 0.31)),
        (200_000, {}, (0.72, 0.18, 0.1)),
        (800, {"test": 0.5}, (0.4, 0.1, 0.5)),
        (800, {"train": 0.5, "test": 0.3}, (0.5, 0.2, 0.3)),
        (800, {"train": 0.7, "val": 0.2}, (0.7, 0.2, 0.1)),
        (800, {"train": 0.9}, (0.9, 0.02, 0.08)),
        (800, {"val": 0.3}, (0.35, 0.3, 0.35)),
    ],
)
def test_shares(patients, given, shares):
    assert planned_shares(study(patients), SplitSettings(**AUTO | given)) == pytest.approx(shares)


def test_a_given_test_folder_is_the_test_share_and_a_file_without_shares_has_the_published_ones():
    given = study(1000, given_split=["test"] * 100 + ["train"] * 900)
    assert planned_shares(given, SplitSettings(**AUTO)) == pytest.approx((0.72, 0.18, 0.1))
    assert planned_shares(given, SplitSettings()) == (0.7, 0.2, 0.1)


@pytest.mark.parametrize(
    ("development", "given", "folds"),
    [
        (study(500), {}, 5),
        (study(500, images_each=8), {}, 3),
        (study(2000), {}, 1),
        (study(20), {}, 3),
        (study(500), {"val": 0.2}, 1),
        (study(500, given_split="val"), {}, 1),
        (study(5000), {"val": 0.2, "folds": 4}, 4),
    ],
)
def test_scarce_patients_are_cross_fitted_unless_the_user_chose_a_validation_split(development, given, folds):
    assert planned_folds(development, SplitSettings(**AUTO | given)) == folds


def test_each_patient_is_held_out_in_one_fold():
    development = study(100, images_each=3)
    folds = pd.Series(validation_folds(development, SplitSettings(**AUTO)))
    assert folds.groupby(development["group"]).nunique().max() == 1
    assert folds.value_counts().to_dict() == dict.fromkeys(range(1, 6), 60)
    assert list(validation_folds(development, SplitSettings())) == list(development["split"] == "val")
