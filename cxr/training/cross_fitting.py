"""Fitting each recipe in each fold."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product

from joblib import Parallel, delayed

from cxr.process.progress import logger
from cxr.training.development_data import Development
from cxr.training.results import Fit


def cross_fit(
    recipes: Mapping[str, Callable[[Development], list[Fit]]], folds: list[Development]
) -> dict[str, list[list[Fit]]]:
    """Each recipe's members, fold by fold. The first fold goes ahead, since a recipe may choose something there."""
    fits: dict[str, list[list[Fit]]] = {name: [] for name in recipes}

    def fit(name: str, position: int) -> list[Fit]:
        if len(folds) > 1:
            logger.info(f"{name}: fold {position + 1} of {len(folds)}")
        return recipes[name](replace(folds[position], first_fold=fits[name][0] if position else []))

    # With Dask these threads only hand out work and wait.
    threads = Parallel(len(recipes) * len(folds) if folds[0].settings.scheduler else 1, backend="threading")
    for positions in ([0], range(1, len(folds))):
        jobs = list(product(recipes, positions))
        for (name, _), members in zip(jobs, threads(delayed(fit)(*job) for job in jobs), strict=True):
            fits[name].append(members)
    return fits
