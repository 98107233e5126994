"""The order of a sweep's models, and which of them are worth their cost."""

import math
from typing import Any


def ranked(trials: list[dict[str, Any]], folds: int) -> list[dict[str, Any]]:
    """Best first: by cross-validated AUC, then loss. Timings play no part, so the order repeats."""
    order = sorted(trials, key=lambda trial: (-round(trial["cv_auc"], 12), trial["cv_loss"], trial["parameters"]))
    floor = order[0]["cv_auc"] - order[0]["cv_auc_sd"] / math.sqrt(folds)
    near_best = [trial for trial in order if trial["cv_auc"] >= floor - 1e-12]
    smallest = min(near_best, key=lambda trial: trial["parameters"])
    return [
        trial
        | {
            "rank": position + 1,
            "smallest_within_one_se": trial is smallest,
            "on_front": all(better["parameters"] > trial["parameters"] for better in order[:position]),
        }
        for position, trial in enumerate(order)
    ]
