"""The best weights, the curves and the leaderboard, as the train stage leaves them."""

import hashlib
from dataclasses import asdict
from typing import Any

import pandas as pd
from safetensors.torch import save

from cxr.config import RecipeName
from cxr.files import write_csv, write_json, write_text
from cxr.inference.parts import WEIGHTS
from cxr.reports.leaderboard import leaderboard_page
from cxr.study import Study
from cxr.training.recipes import PUBLISHED_BACKBONE, PUBLISHED_HEAD
from cxr.training.results import Fit

FIRST_COLUMNS = ["recipe", "backbone", "head", "parameters", "cv_auc", "cv_auc_sd", "val_auc", "val_loss"]


def write_results(
    study: Study, images: pd.DataFrame, fits: dict[RecipeName, Fit], recipes: dict[RecipeName, dict[str, Any]]
) -> None:
    """`fits` has the best first."""
    folder, synthetic = study.outputs / "training", bool((images["synthetic"] != "").any())
    sizes = {f"{split}_images": int(count) for split, count in images["split"].value_counts().sort_index().items()}
    summaries: list[dict[str, Any]] = []
    rows = []
    for name, result in fits.items():
        weights, selected = save(result.weights), not summaries
        if selected:
            (folder / WEIGHTS).write_bytes(weights)
        figures = {
            "val_auc": result.best.val_auc,
            "val_loss": result.best.val_loss,
            "best_epoch": result.best.epoch,
            "epochs_run": len(result.history),
            "seconds": round(result.seconds, 1),
        }
        parts: dict[str, Any] = {part: recipes[name][part] for part in ("backbone", "head") if part in recipes[name]}
        winner, *others = result.trials or [{**parts, "parameters": result.parameters}]
        rows.append({"recipe": name, **winner, **figures, "selected": selected})
        rows += [{"recipe": name, **trial, "selected": False} for trial in others]
        facts = ("architecture", "precision", "device", "parameters", "input_side")
        summaries.append(
            {
                "recipe": name,
                "settings": recipes[name] | {fact: getattr(result, fact) for fact in facts} | sizes,
                "metrics": figures | {key: value for key, value in winner.items() if key.startswith("cv_")},
                "weights_sha256": hashlib.sha256(weights).hexdigest(),
            }
        )

    write_json(folder / "fits.json", {"synthetic": synthetic, "fits": summaries})
    history = [{"recipe": name, **asdict(epoch)} for name, result in fits.items() for epoch in result.history]
    write_csv(folder / "history.csv", pd.DataFrame(history))
    columns = list(dict.fromkeys([*FIRST_COLUMNS, *(column for row in rows for column in row)]))
    write_csv(study.outputs / "leaderboard.csv", pd.DataFrame(rows, columns=columns).convert_dtypes())
    page = leaderboard_page(rows, summaries, (PUBLISHED_BACKBONE, PUBLISHED_HEAD), synthetic)
    write_text(study.outputs / "leaderboard.html", page)
