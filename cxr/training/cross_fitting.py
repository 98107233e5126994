"""Fitting each recipe in each fold."""

from collections.abc import Callable, Mapping

from joblib import Parallel, delayed

from cxr.process.progress import logger
from cxr.training.development_data import Development
from cxr.training.results import Fit


def cross_fit(
    recipes: Mapping[str, Callable[[Development], list[Fit]]], folds: Mapping[str, list[Development]], on_dask: bool
) -> dict[str, list[list[Fit]]]:
    """Each recipe's members, fold by fold. No fold learns anything from another, not even a choice of backbone."""

    def fit(name: str, number: int, data: Development) -> list[Fit]:
        if len(folds[name]) > 1:
            logger.info(f"{name}: fold {number} of {len(folds[name])}")
        return recipes[name](data)

    def fit_folds(name: str) -> list[list[Fit]]:
        return [fit(name, number, data) for number, data in enumerate(folds[name], start=1)]

    # With Dask these threads only hand out work and wait. A recipe's folds share caches, so they take turns.
    threads = Parallel(len(recipes) if on_dask else 1, backend="threading")
    return dict(zip(recipes, threads(delayed(fit_folds)(name) for name in recipes), strict=True))
