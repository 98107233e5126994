import re
from pathlib import Path

import pytest
from networks import spots
from studies import command, copied, edit, installed_copy, json_of, output, write

import cxr
from cxr.recipes import RECIPES
from cxr.recipes.sweep import SweepSettings
from cxr.settings import TrainSettings
from cxr.study import artifacts
from cxr.training.development_data import Development
from cxr.training.hyperparameters import FrozenHyperparameters
from cxr.training.jobs import Workers


def test_unset_settings_are_the_recipes_own(tmp_path, monkeypatch):
    monkeypatch.setattr("cxr.training.development_data.fit", lambda _, settings, *images, **more: settings)
    data = Development(spots(8, 0), spots(8, 1), TrainSettings(epochs=3, seed=7), {}, Workers(), *[tmp_path] * 3)
    (own,) = RECIPES["covid-cnn"].fit(data, None)
    assert (own.epochs, own.seed, own.batch_size, own.mirror) == (3, 7, 16, False)
    sweep = FrozenHyperparameters(**SweepSettings().model_dump())
    assert (len(sweep.backbones), len(sweep.heads)) == (15, 15)
    assert (sweep.folds, sweep.epochs, sweep.batch_size, sweep.lr) == (5, 15, 128, 0.001)


@pytest.mark.long
def test_the_manuals_recipe_is_one_file_and_one_line(ward, tmp_path, monkeypatch):
    (example,) = re.findall(
        "```python\n(.*?)```", (Path(__file__).parents[3] / "docs/recipes.md").read_text(), re.DOTALL
    )
    recipes, study = installed_copy(tmp_path, monkeypatch) / "recipes", copied(ward, tmp_path)
    write(recipes / "seeds.py", example)
    edit(recipes / "__init__.py", '"recalibrate"]', '"recalibrate", "seeds"]')
    assert "seeds.members is 0" in command(study.root, "cxr", "run", "-S", "seeds.members=0", status=1).stderr
    said = command(
        study.root, "cxr", "run", "-S", "train.recipes=[seeds]", "-S", "seeds.members=2", "-S", "train.epochs=1"
    )
    assert "Version 2: " in said.stdout

    model, expected = cxr.load_model(artifacts.MODEL.at(study)), output(study, "predictions.csv")
    assert len({member.sha256 for member in model.spec.members}) == 2
    scores = model.predict(study.root / path for path in expected["path"])
    assert list(scores["probability"]) == pytest.approx(list(expected["probability"].astype(float)), abs=1e-4)
    edit(study.params, "members: 2", "members: 3")
    assert json_of(study.root, "cxr", "status")["stale"] == ["train", "calibrate", "evaluate"]
