from pathlib import Path

import pytest
from studies import admit, command, reopened

from cxr.cli.pipeline import Preset
from cxr.errors import CxrError
from cxr.services.dvc.files import stage_parameters
from cxr.settings import PromotionSettings
from cxr.study.new_settings import upgrade_files
from cxr.study.params import WithRecipes, edit_settings, flattened, read_settings
from cxr.study.preset_files import params_text, pipeline_text

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture
def params(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text(params_text("pneumonia"))
    return path


@pytest.mark.parametrize("preset", [preset.value for preset in Preset])
def test_each_preset_lists_every_key_and_keeps_the_default_gate(params, preset):
    params.write_text(params_text(preset))
    settings = read_settings(params)
    # `dvc exp run -S` can set only keys that the file has.
    assert flattened(settings.model_dump(exclude_unset=True)).keys() == flattened(settings.model_dump()).keys()
    assert settings.promotion == PromotionSettings(approval="on-pass" if preset == "demo" else "manual")


def test_the_checkout_is_the_demo_preset():
    assert (CHECKOUT / "params.yaml").read_text() == params_text("demo")
    assert (CHECKOUT / "dvc.yaml").read_text() == pipeline_text()


def test_editing_changes_only_the_values(params):
    before = params.read_text().splitlines()
    edit_settings(params, ["train.recipes=[covid-cnn]", "train.lr=1e-4", "task.positive=[1, ill]"])
    settings = read_settings(params)
    assert (settings.train.recipes, settings.train.lr, settings.task.positive) == (
        ["covid-cnn"],
        1e-4,
        ["1", "ill"],
    )
    after = params.read_text().splitlines()
    assert [old.split(":")[0].strip() for old, new in zip(before, after, strict=True) if old != new] == [
        "positive",
        "recipes",
        "lr",
    ]
    assert params.read_text().count("#") == "".join(before).count("#")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.lr=[0.1, 2]", "train.lr is 2: it should be less than 1"),
        ("train.lr=[]", "must be one value, or a list of values to compare"),
        ("finetune.head=[2, 2]", "must name each one once"),
        (f"train.epochs={[*range(1, 26)]}", "more than 24 combinations"),
        ("finetune.input_size=2048", "less than or equal to 1024"),
        (
            "train.epoch=3",
            r"train\.epoch \(set to 3\) is unknown\. Did you mean epochs\? Allowed: recipes, epochs",
        ),
        ("trian.epochs=3", r"trian .* is unknown\. Did you mean train"),
        ("train.epochs=0", r"train\.epochs is 0: .*greater than or equal to 1"),
        ("train.epochs=true", r"train\.epochs is True: must be a number"),
        ("train.lr=.nan", r"train\.lr is nan"),
        ("train.recipes=[resnet]", r"train\.recipes is 'resnet': .*'pneumonia-cnn', 'covid-cnn', 'tb-vgg16'"),
        ("sweep.heads=[11, 16]", r"sweep\.heads is 16: .*less than or equal to 15"),
        ("sweep.heads=[3, 3]", r"sweep\.heads is \[3, 3\]: must name each one once"),
        ("sweep.folds=1", r"sweep\.folds is 1"),
        ("train.recipes=[covid-cnn", "not valid YAML"),
        ("split={train: 0.7, val: 0.2, test: 0.3}", r"must add up to 1, .* are 0\.7, 0\.2 and 0\.3"),
        ("split={train: 0.7, val: 0.3, test: auto}", r"with room for any that is auto"),
        ("split.test=30%", r"split\.test is '30%': must be auto or a share"),
        ("split.folds=0", r"split\.folds is 0: must be auto or a number from 1 to 10"),
        ("promotion.min_sensitivity=90", r"promotion\.min_sensitivity is 90: .*less than 1"),
        ("promotion.approval=always", r"'manual' or 'on-pass'"),
        ("threshold.value=0.5", r"threshold\.method: fixed"),
        ("task.negative=[Pneumonia]", "'pneumonia' is in both"),
        ("data.patient_pattern=(", "regular expression"),
        ("train.epochs.more=1", "not a section"),
    ],
)
def test_a_bad_value_is_named_and_nothing_is_written(params, assignment, message):
    before = params.read_bytes()
    with pytest.raises(CxrError, match=message):
        edit_settings(params, ["train.seed=5", assignment])
    assert params.read_bytes() == before


def test_a_file_from_windows_reads_the_same(params):
    clean = read_settings(params)
    params.write_bytes(b"\xef\xbb\xbf" + params.read_bytes().replace(b"\n", b"\r\n"))
    assert read_settings(params) == clean
    params.write_text(params_text("pneumonia"), encoding="utf-16")
    with pytest.raises(CxrError, match="not UTF-8"):
        read_settings(params)


def test_every_setting_that_shapes_an_output_is_a_parameter_of_a_stage():
    listed = {line.strip(" -") for line in pipeline_text().splitlines()}
    keys = [
        f"{section}.{key}"
        for section, field in WithRecipes.model_fields.items()
        for key in field.annotation.model_fields
    ]
    unlisted = {key for key in keys if key not in listed and key.split(".")[0] not in listed}
    # These are read by `cxr data` or the review, or say only where the work is done.
    assert {key for key in unlisted if not key.startswith(("promotion.", "automation.", "model_card."))} == {
        "data.columns",
        "data.date_format",
        "train.device",
        "train.scheduler",
    }


@pytest.mark.long
@pytest.mark.slowest
def test_a_path_that_looks_like_an_address_keeps_everything_inside(tmp_path):
    folder = tmp_path / "parent" / "Chest%20films why? #1 $HOME"
    command(tmp_path, "cxr", "init", folder, "--preset", "pneumonia")
    command(folder, "cxr", "data", "add", tmp_path / "export", "--labels", admit(tmp_path / "export", range(30)))
    command(folder, "cxr", "run", "-S", "train.recipes=[covid-cnn]", "-S", "train.epochs=1")
    assert ",ok,1" in command(folder, "cxr", "predict", tmp_path / "export", "--model", 1).stdout
    assert list(folder.parent.iterdir()) == [folder]


def test_exit_statuses(new_study, tmp_path):
    assert "not inside a study" in command(tmp_path, "cxr", "status", status=1).stderr
    root = new_study().root
    assert "cxr data add" in command(root, "cxr", "run", status=1).stderr
    assert "train.epoch " in command(root, "cxr", "run", "-S", "train.epoch=1", status=1).stderr
    assert "ingest, validate" in command(root, "cxr", "run", "--until", "nowhere", status=2).stderr
    assert "not an empty folder" in command(root, "cxr", "init", ".", "--preset", "covid", status=1).stderr
    command(root, "cxr", "approve", "1", status=2)
    assert command(root, "git", "status", "--porcelain").stdout == ""


@pytest.mark.parametrize("section", ["sweep", "finetune"])
def test_a_study_without_a_recipes_section_gains_it_and_keeps_what_its_user_wrote(new_study, section):
    study = new_study("covid", "train.epochs=7", f"train.recipes=[{section}]")
    pipeline, shipped = study.root / "dvc.yaml", study.settings
    parts = study.params.read_text().split("\n\n")
    older = "\n\n".join(part for part in parts if f"\n{section}:" not in part) + "# ours"
    study.params.write_text(older)
    own_stage = "stages:\n  ours:  # a stage of ours\n    cmd: echo\n"
    pipeline.write_text(
        pipeline_text()
        .replace(f"      - {section}\n", "")
        .replace(", outputs/leaderboard.html", "")
        .replace("\nstages:\n", f"\n{own_stage}")
    )
    assert f"does not list `{section}`" in command(study.root, "cxr", "stage", "train", status=1).stderr

    assert upgrade_files(reopened(study)) == ["params.yaml", "dvc.yaml"]
    assert upgrade_files(reopened(study)) == []
    assert study.params.read_text().startswith(older)
    assert reopened(study).settings.model_dump() == shipped.model_dump()
    assert own_stage in pipeline.read_text()
    assert "outputs/leaderboard.html" in pipeline.read_text()
    assert section in stage_parameters(study, "train")
    command(study.root, "dvc", "status")


@pytest.mark.parametrize(("matched", "margin"), [(0.03, 0.03), (0.2, 0.05)])
def test_the_stricter_margin_of_0_2_holds(new_study, matched, margin):
    study = new_study("pneumonia", f"promotion.matched_specificity_margin={matched}")
    assert study.settings.promotion.operating_point_margin == margin
