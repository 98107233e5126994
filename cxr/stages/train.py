"""Train each recipe, and keep the network that is best on validation."""

import hashlib
import sys
from dataclasses import asdict

import pandas as pd
import torch
from safetensors.torch import save

from cxr.errors import CxrError
from cxr.files import read_csv, write_csv, write_json
from cxr.stages.pixels import pixels_of
from cxr.study import Study
from cxr.training.batches import LabelledImages
from cxr.training.devices import choose_device, describe
from cxr.training.loop import fit
from cxr.training.recipes import resolve


def run(study: Study) -> None:
    settings = study.settings.train
    device = choose_device(settings.device)
    images = read_csv(study.outputs / "development.csv", label=int)
    pixels, rows = pixels_of(study, images)
    in_val = (images["split"] == "val").to_numpy()
    train, val = (LabelledImages(pixels, rows[part], images["label"].to_numpy()[part]) for part in (~in_val, in_val))
    print(f"Training on {describe(device)}", file=sys.stderr)

    recipes = {name: resolve(name, settings) for name in settings.recipes}
    try:
        fits = {name: fit(recipe, train, val, device) for name, recipe in recipes.items()}
    except torch.OutOfMemoryError as error:
        raise CxrError(f"{describe(device)} ran out of memory. Free some, or lower train.batch_size.") from error
    ranking = sorted(fits, key=lambda name: fits[name].best.merit, reverse=True)

    folder = study.outputs / "training"
    folder.mkdir(exist_ok=True)
    summaries, leaderboard = [], []
    for name in ranking:
        result, weights = fits[name], save(fits[name].weights)
        if name == ranking[0]:
            study.best_weights.write_bytes(weights)
        figures = {
            "val_auc": result.best.val_auc,
            "val_loss": result.best.val_loss,
            "best_epoch": result.best.epoch,
            "epochs_run": len(result.history),
            "seconds": round(result.seconds, 1),
        }
        shape = {"backbone": "", "head": "", "parameters": result.parameters, "cv_auc": "", "cv_auc_sd": ""}
        leaderboard.append({"recipe": name, **shape, **figures, "selected": name == ranking[0]})
        resolved = asdict(recipes[name]) | {
            "precision": result.precision,
            "device": describe(device),
            "parameters": result.parameters,
            "input_side": result.input_side,
            "train_images": len(train.rows),
            "val_images": len(val.rows),
        }
        digest = hashlib.sha256(weights).hexdigest()
        summaries.append({"recipe": name, "settings": resolved, "metrics": figures, "weights_sha256": digest})

    write_json(folder / "fits.json", {"synthetic": bool((images["synthetic"] != "").any()), "fits": summaries})
    history = [{"recipe": name, **asdict(epoch)} for name in ranking for epoch in fits[name].history]
    write_csv(folder / "history.csv", pd.DataFrame(history))
    logits = {name: fits[name].val_logits.astype(float) for name in ranking}
    write_csv(folder / "validation.csv", images.loc[in_val, ["group", "label"]].assign(**logits))
    write_csv(study.outputs / "leaderboard.csv", pd.DataFrame(leaderboard))
