"""A study that starts from another study's model: to recalibrate it, or to train on from it."""

import shutil

import numpy as np
import pytest
import torch
from studies import STAGES, copied, holders, output, reopened, run_stages, study_of

from cxr.errors import CxrError
from cxr.files import read_json
from cxr.imaging.pixel_store import PixelStore
from cxr.intake.new_study import create_study
from cxr.intake.withdrawal.remove import remove_patient
from cxr.model.folder import lineage
from cxr.model.onnx_export import export_onnx
from cxr.model.predictor import Model
from cxr.networks.architecture import PLACE_HEAD, Architecture
from cxr.networks.classifier import weights_for
from cxr.promotion.evidence import HeldOutScores
from cxr.stages import code
from cxr.stages.inputs import images_in_use, pixels_of
from cxr.stages.seen_patients import gaps_in_the_check
from cxr.study import artifacts


def learnt_from(study):
    return set(artifacts.DEVELOPMENT.read(study)["patient"])


def test_a_larger_input_is_stored_scored_and_erased_at_its_own_size(home, tmp_path):
    model, test = Model(artifacts.MODEL.at(home)), output(home, "predictions.csv").query("split == 'test'")
    assert model.spec.preprocessing.stored_side == model.networks.members[0].input_side == 256
    scores = model.predict([home.root / path for path in test["path"].unique()])
    np.testing.assert_allclose(
        scores["probability"].fillna(0), test["probability"].astype(float) * (test["status"] == "ok"), atol=1e-4
    )

    study = study_of(tmp_path, range(24))
    run_stages(study, "ingest")
    pixels, rows = pixels_of(study, artifacts.MANIFEST.read(study).query("patient == 'p3'"), model.spec.preprocessing)
    trace = pixels[rows[0], 128].tobytes()
    assert holders(study.pixel_cache, trace) and len(PixelStore.every(study.pixel_cache)) == 2
    remove_patient(study, "p3", "Asked to")
    assert not holders(study.pixel_cache, trace)


@pytest.mark.long
def test_onnx_holds_the_larger_input_and_the_head_that_scores_places(home, tmp_path):
    """The export compares the graph's answers with the model's."""
    description = read_json(export_onnx(Model(artifacts.MODEL.at(home)), tmp_path / "model.onnx"))
    assert description["preprocessing"]["shape"] == ["images", 256, 256]


def test_recalibration_keeps_the_networks_and_uses_no_patient_that_they_have_seen(home, tmp_path):
    settings = "train.recipes=[recalibrate]", f"recalibrate.model={artifacts.MODEL.at(home)}"
    study = study_of(tmp_path, range(20, 80), *settings, visit=1)
    run_stages(study, *STAGES)
    before, after = (Model(artifacts.MODEL.at(own)) for own in (home, study))
    images = images_in_use(study)
    pixels, rows = pixels_of(study, images[:8], after.spec.preprocessing)
    (scores,), (_, original) = after.score(pixels, rows), before.score(pixels, rows)
    assert len(after.networks.members) == 2 and list(scores["logit"]) == pytest.approx(
        list(original["logit"]), abs=1e-5
    )
    assert after.spec.findings[0].calibration != before.spec.findings[1].calibration

    known = images["patient"].isin(learnt_from(home))
    assert {"train", "test"} <= set(images.loc[known, "split"])
    assert set(output(study, "predictions.csv")["path"]) == set(images.loc[~known, "path"])
    assert after.spec.reference.images == (~known & (images["split"] != "test")).sum()
    judged = HeldOutScores(study, images, {1: after}, 1, [])
    test = judged.evidence(judged.held_out)["pneumonia"].test
    assert set(test["path"]) == set(images.loc[~known & (images["split"] == "test"), "path"])


def test_each_fold_trains_on_from_a_member_and_only_the_other_studys_key_tells_who_was_seen(home, tmp_path):
    study = study_of(tmp_path, range(20, 70), f"finetune.backbone={artifacts.MODEL.at(home)}", "train.lr=1e-9", visit=1)
    run_stages(study, *STAGES[:-1])
    before, after = (Model(artifacts.MODEL.at(own)) for own in (home, study))
    for old, new in zip(before.networks.members, after.networks.members, strict=True):
        torch.testing.assert_close(*(dict(network.features.named_parameters()) for network in (old, new)))
    (ancestor,) = after.spec.ancestors
    assert ancestor.digest == before.digest and ancestor.name in after.spec.architecture
    assert (after.spec.preprocessing.stored_side, after.networks.members[0].input_side) == (224, 160)

    def only_trained_on(study):
        run_stages(study, "split")
        return set(artifacts.DEVELOPMENT.read(study).query("fold == 0")["patient"])

    assert only_trained_on(study) == learnt_from(home) & learnt_from(study) != set()
    apart = reopened(study, "data.starting_model_shares_patient_ids=false")
    assert not only_trained_on(apart) and code.code_versions(apart)["split"] != code.code_versions(study)["split"]
    assert "ids cannot be compared" in gaps_in_the_check(apart, [ancestor])[ancestor.name]
    sent = shutil.copytree(artifacts.MODEL.at(home), tmp_path / "sent")
    assert "not at hand" in gaps_in_the_check(reopened(study, f"finetune.backbone={sent}"), [ancestor])[ancestor.name]


def test_the_key_is_still_found_once_the_settings_have_moved_on_and_by_the_next_study(home, tmp_path):
    ancestors = lineage(artifacts.MODEL.at(home))
    second = reopened(create_study(tmp_path / "b", "pneumonia"), f"finetune.backbone={artifacts.MODEL.at(home)}")
    code.run(second)
    second = reopened(second, "finetune.backbone=resnet18")
    third = create_study(tmp_path / "c", "pneumonia")
    assert not gaps_in_the_check(second, ancestors) and gaps_in_the_check(third, ancestors)
    assert not gaps_in_the_check(reopened(third, f"finetune.backbone={artifacts.MODEL.at(second)}"), ancestors)


def test_no_model_starts_from_one_that_saw_a_withdrawn_patient(home, tmp_path):
    study = copied(home, tmp_path)
    study = reopened(study, f"finetune.backbone={shutil.copytree(artifacts.MODEL.at(study), tmp_path / 'copy')}")
    remove_patient(study, min(learnt_from(study)), "Asked to")
    with pytest.raises(CxrError, match="has seen a patient who has since withdrawn"):
        run_stages(reopened(study), *STAGES)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["recalibrate.model={home}"], "has seen .* of the development patients, and validation needs 10 others"),
        (["recalibrate.model={home}", "data.min_patients=5", "split.folds=1"], "validation needs 5 others"),
        (["train.recipes=[finetune]", "finetune.backbone=nowhere/model"], "is not a model folder"),
        (["recalibrate.model=outputs/model"], "cannot start from its own outputs"),
        (["recalibrate.model=nowhere/model"], "is not a model folder"),
        ([], "needs a model"),
        (
            [
                *("recalibrate.model={home}", "data.starting_model_shares_patient_ids=false"),
                *("task.positive=[normal]", "task.negative=[other findings]"),
            ],
            "does not report normal, only Mass, pneumonia",
        ),
    ],
)
def test_a_start_that_cannot_work_is_refused(home, tmp_path, settings, message):
    own = [setting.format(home=artifacts.MODEL.at(home)) for setting in settings]
    study = study_of(tmp_path, range(36), "train.recipes=[recalibrate]", *own, visit=1)
    with pytest.raises(CxrError, match=message):
        run_stages(study, *STAGES)


@pytest.mark.parametrize(
    "architecture",
    [Architecture("pneumonia-cnn"), Architecture("test_resnet", 11), Architecture("test_resnet", PLACE_HEAD)],
)
def test_some_of_a_networks_outputs_keep_their_logits(architecture):
    torch.manual_seed(0)
    whole = architecture.build(3).eval()
    for tensor in whole.parameters():
        torch.nn.init.normal_(tensor, std=0.05)
    images = torch.randn(2, 1, whole.input_side, whole.input_side)
    part = architecture.build(2).restored(weights_for(whole, [2, 0], 3))
    torch.testing.assert_close(part.logits(images), whole.logits(images)[:, [2, 0]])
