"""The best model, the curves and the leaderboard, as the train stage leaves them."""

import hashlib
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import save

from cxr.files import file_digest, write_text
from cxr.guard.network import Guard
from cxr.guard.verdict import refusal_codes
from cxr.imaging.phantoms import draw_phantom, save_phantom
from cxr.labels.task import finding_columns, logit_column
from cxr.model import self_check
from cxr.model.appearance import Appearance, detail_strengths
from cxr.model.drift_reference import describe_validation
from cxr.model.engines.with_torch import Screen, TorchEngine
from cxr.model.folder import GUARD, SELF_CHECK, GuardSpec, Member, Preprocessing, TrainedModel, weights_file
from cxr.networks.classifier import weights_of
from cxr.reports.leaderboard import leaderboard_page
from cxr.stages.inputs import pixels_of
from cxr.stages.train_inputs import Start
from cxr.study import Study, artifacts
from cxr.training.batches import Feeder, NamedImages
from cxr.training.results import Epoch, RecipeResult

FIRST_COLUMNS = ["recipe", "backbone", "head", "parameters", "cv_auc", "cv_auc_sd", "val_auc", "val_loss"]


def write_results(
    study: Study, images: pd.DataFrame, results: list[RecipeResult], start: Start, guard: Guard, val: NamedImages
) -> None:
    """`results` has the best first, and `start` is that one's."""
    only_saw_phantoms = not results[0].members[0].history and any(own.synthetic for own in start.ancestors)
    synthetic = only_saw_phantoms or bool((images["synthetic"] != "").any())
    codes = torch.cat([refusal_codes(guard, pixels) for pixels in Feeder(val, torch.device("cpu")).in_order(256)])
    cases = images[images["fold"] > 0].filter(regex=r"^(group$|label)").assign(refused=codes.numpy())
    findings = finding_columns(images)
    trained = save_model(artifacts.TRAINING.at(study), results[0], start.preprocessing, guard, cases, synthetic)
    strengths = detail_strengths(*pixels_of(study, images[images["fold"] > 0], start.preprocessing))
    appearance = Appearance.of(strengths, (val.targets.labels == 1).any(axis=1), val.groups)
    trained = trained.model_copy(update={"ancestors": start.ancestors, "appearance": appearance})
    artifacts.TRAINED_MODEL.write(study, trained)
    for result in results:
        cases[[logit_column(column, result.recipe) for column in findings]] = result.val_logits.astype(float)
    artifacts.VALIDATION.write(study, cases)
    artifacts.VALIDATION_METRICS.write(study, {key: results[0].figures[key] for key in ("val_auc", "val_loss")})
    history = [{"recipe": result.recipe, **asdict(epoch)} for result in results for epoch in result.members[0].history]
    artifacts.HISTORY.write(study, pd.DataFrame(history, columns=["recipe", *(own.name for own in fields(Epoch))]))

    sizes = {"train_images": int((images["fold"] != 1).sum()), "val_images": len(cases)}
    sizes |= {"cross_fitted_folds": len(results[0].folds)} if len(results[0].folds) > 1 else {}
    names = [column.partition(".")[2] for column in findings]
    summaries, rows = [], list[dict[str, Any]]()
    for result in results:
        first, own = result.members[0], {"parameters": result.parameters, **result.figures, "selected": not rows}
        rows.append({"recipe": result.recipe, **first.figures, **own})
        rows += [{"recipe": result.recipe, **trial, "selected": False} for trial in first.trials[1:]]
        facts = {fact: getattr(first, fact) for fact in ("precision", "device", "input_side")}
        summary = artifacts.FitSummary(
            recipe=result.recipe,
            settings=first.settings | facts | sizes | {"architecture": result.name, "parameters": result.parameters},
            metrics=result.figures | {key: value for key, value in first.figures.items() if key.startswith("cv_")},
            weights_sha256="+".join(hashlib.sha256(save(member.weights)).hexdigest() for member in result.members),
            trials=len(first.trials),
            val_aucs={name: auc for name, auc in zip(names, result.val_aucs, strict=True) if name},
        )
        summaries.append(summary)
    artifacts.FITS.write(study, artifacts.Fits(synthetic=synthetic, fits=summaries))
    columns = list(dict.fromkeys([*FIRST_COLUMNS, *(column for row in rows for column in row)]))
    artifacts.LEADERBOARD.write(study, pd.DataFrame(rows, columns=columns).convert_dtypes())
    page = leaderboard_page(rows, [summary.model_dump() for summary in summaries], synthetic)
    write_text(artifacts.LEADERBOARD_PAGE.at(study), page)


def save_model(
    folder: Path, result: RecipeResult, preprocessing: Preprocessing, guard: Guard, cases: pd.DataFrame, synthetic: bool
) -> TrainedModel:
    """The files of a model folder, and their description. `cases` has validation's `group` and `refused`."""
    # Larger than the stored pixels and not square, so that it takes the path of a real file.
    save_phantom(draw_phantom(0, 0, diseased=True).repeat(2, axis=0).repeat(3, axis=1), folder / SELF_CHECK)
    (folder / GUARD).write_bytes(save(weights_of(guard)))
    members, networks = [], []
    for number, fit in enumerate(result.members):
        (file := folder / weights_file(number)).write_bytes(save(fit.weights))
        members.append(Member(architecture=fit.architecture, input_side=fit.input_side, sha256=file_digest(file)))
        networks.append(fit.architecture.build(result.val_logits.shape[1]).restored(fit.weights))
    # No image is new to the members of every fold, so drift is judged by the first fold's alone.
    features = result.first_members_features
    first_fold = cases.assign(logit=result.val_logits.max(axis=1))[: len(features)]
    engine = TorchEngine(networks, Screen(guard, preprocessing.stored_side, False), torch.device("cpu"))
    return TrainedModel(
        members=members,
        outputs=result.val_logits.shape[1],
        preprocessing=preprocessing,
        synthetic=synthetic,
        guard=GuardSpec(sha256=file_digest(folder / GUARD)),
        self_check=self_check.answers(engine, folder / SELF_CHECK, preprocessing),
        reference=describe_validation(first_fold, features, len(result.folds[0])),
    )
