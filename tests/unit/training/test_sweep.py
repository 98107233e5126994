import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from networks import DEVICES, drawn_weights, flipped, restored, spots

from cxr.cohort.folds import draw_folds
from cxr.errors import CxrError
from cxr.labels.task import Targets
from cxr.networks.architecture import Architecture
from cxr.networks.preprocessing import logits_and_features
from cxr.networks.pretrained import load_pretrained
from cxr.training.batches import NamedImages
from cxr.training.frozen import features
from cxr.training.frozen.feature_store import FeatureStore, keep_features
from cxr.training.frozen.ranking import ranked
from cxr.training.frozen.sweep import Sweep
from cxr.training.hyperparameters import FrozenHyperparameters
from cxr.training.jobs import InThisProcess, Workers

RECIPE = FrozenHyperparameters([], [2, 8, 13], folds=3, epochs=6, batch_size=16, lr=0.01)
TRAIN, VAL = spots(64, 0, contrast=100), spots(24, 1, contrast=100)


@pytest.fixture
def sweep(tmp_path):
    def run(train=TRAIN, val=VAL, recipe=RECIPE, seeds=(0, 1), workers=None, cache=tmp_path):
        files = [drawn_weights(tmp_path, f"test_resnet.{name}", seed) for name, seed in zip("ab", seeds, strict=True)]
        backbones = [load_pretrained(file, tmp_path) for file in files]
        made = Sweep(recipe, backbones, train, val, cache / "features", cache / "finished")
        return made.run(workers or Workers(device="cpu"))

    return run


@pytest.fixture
def passed(monkeypatch):
    """How many images went through a backbone, each time that any did."""
    counts, extract = [], features.extract

    def counting(backbone, images, *rest):
        counts.extend([len(images.rows)] if len(images.rows) else [])
        return extract(backbone, images, *rest)

    monkeypatch.setattr(features, "extract", counting)
    return counts


def board(fit):
    return [{name: value for name, value in trial.items() if name != "latency_ms"} for trial in fit.trials]


def first(images, count):
    return NamedImages(
        images.pixels, *(getattr(images, name)[:count] for name in ("rows", "targets", "pictures", "groups"))
    )


@pytest.mark.parametrize("device", DEVICES)
def test_the_winner_is_refitted_and_scores_as_it_will_ship(sweep, device):
    fit = sweep(workers=Workers(device=device))
    best = max(fit.trials, key=lambda trial: (trial["cv_auc"], -trial["cv_loss"]))
    assert (len(fit.trials), fit.architecture) == (6, Architecture(best["backbone"], best["head"]))
    assert best["cv_auc"] > 0.9
    assert fit.best.val_auc > 0.9
    shipped = logits_and_features([restored(fit)], torch.from_numpy(VAL.pixels))[0][0]
    np.testing.assert_allclose(shipped, fit.val_logits, atol=2e-3)


def test_labels_that_mean_nothing_score_as_chance_even_when_a_patients_images_are_alike(sweep):
    noise = spots(160, 0, contrast=0)
    fit = sweep(replace(noise, pixels=noise.pixels[noise.rows // 2 * 2]), recipe=replace(RECIPE, epochs=20))
    assert 0.3 < np.mean([trial["cv_auc"] for trial in fit.trials]) < 0.65


def test_validation_chooses_nothing(sweep):
    fit, contrary = sweep(), sweep(val=flipped(VAL))
    torch.testing.assert_close(fit.weights, contrary.weights, atol=0, rtol=0)


def test_a_backbone_sees_each_image_once_and_next_month_only_the_new(sweep, passed, tmp_path):
    sweep(first(TRAIN, 58))
    assert passed == [58, 58, 24]
    later = sweep()
    assert passed[3:5] == [6, 6]
    assert passed[5:] in ([], [24])  # the other backbone may win now
    assert board(later) == board(sweep(cache=tmp_path / "empty"))

    passed.clear()
    sweep(recipe=replace(RECIPE, heads=[3]), seeds=(0, 2))
    assert [count for count in passed if count != 24] == [64]


def test_a_stopped_sweep_resumes_at_its_backbone(sweep, tmp_path):
    class Counting(InThisProcess):
        def __init__(self, allowed):
            self.allowed, self.jobs = allowed, 0

        def submit(self, *job):
            if self.jobs == self.allowed:
                raise KeyboardInterrupt
            self.jobs += 1
            return super().submit(*job)

    with pytest.raises(KeyboardInterrupt):
        sweep(workers=Workers(Counting(2), "cpu"))
    resumed = sweep(workers=Workers(executor := Counting(9), "cpu"))
    assert executor.jobs == 3  # the look at the hardware, the second backbone, and the refit
    assert board(resumed) == board(sweep(cache=tmp_path / "empty"))

    relabelled = replace(TRAIN, targets=Targets(np.where(TRAIN.rows[:, None] < 2, 0, TRAIN.targets.labels)))
    sweep(relabelled, workers=Workers(executor := Counting(9), "cpu"))
    assert executor.jobs == 4


@pytest.mark.parametrize("damage", [lambda content: content[:-90], lambda content: content.replace(b"0", b"1")])
def test_damaged_caches_are_made_again(sweep, tmp_path, damage):
    before = sweep()
    for file in [*tmp_path.glob("features/*/*"), *tmp_path.glob("finished/*")]:
        file.write_bytes(damage(file.read_bytes()))
    assert board(sweep()) == board(before)


def test_any_executor_gives_the_same_leaderboard(sweep, tmp_path):
    with ThreadPoolExecutor(2) as threads:
        assert board(sweep(workers=Workers(threads, "cpu"))) == board(sweep(cache=tmp_path / "empty"))


def test_only_a_jobs_own_images_travel():
    sent = pickle.loads(pickle.dumps(replace(first(TRAIN, 5), rows=np.arange(5) + 7)))
    assert np.array_equal(sent.pixels, TRAIN.pixels[7:12])
    assert not hasattr(sent, "groups")


def test_a_withdrawn_picture_leaves_the_feature_store(tmp_path):
    store = FeatureStore(tmp_path, "1")
    store.add("both", ["theirs", "other"], np.float32([[1, 2], [3, 4]]))
    store.add("one", ["theirs"], np.float32([[1, 2]]))
    keep_features(tmp_path, {"other"})
    assert ({name: list(row) for name, row in store.read("both").items()}, store.read("one")) == ({"other": [3, 4]}, {})


def test_folds_keep_patients_whole_and_classes_even():
    folds = draw_folds(TRAIN.targets, TRAIN.groups, 4, 0, "")
    assert (folds[::2] == folds[1::2]).all()
    assert [np.bincount(TRAIN.targets.labels[folds == fold, 0]).tolist() for fold in range(4)] == 4 * [[12, 4]]
    with pytest.raises(CxrError, match=r"cannot fill 9 folds.* has 8.*sweep\.folds"):
        draw_folds(TRAIN.targets, TRAIN.groups, 9, 0, "lower sweep.folds")


def test_the_smallest_model_within_one_standard_error_and_the_front_are_marked():
    figures = [(0.90, 5), (0.95, 90), (0.941, 20), (0.939, 10), (0.945, 95)]
    trials = [{"cv_auc": auc, "cv_auc_sd": 0.02, "cv_loss": 1, "parameters": size} for auc, size in figures]
    order = ranked(trials, folds=4)
    assert [trial["parameters"] for trial in order] == [90, 95, 20, 10, 5]
    assert [trial["rank"] for trial in order if trial["smallest_within_one_se"]] == [3]
    assert [trial["rank"] for trial in order if trial["on_front"]] == [1, 3, 4, 5]
