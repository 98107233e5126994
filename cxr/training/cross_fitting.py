"""Fitting each recipe in each fold."""

from collections.abc import Callable, Mapping

from joblib import Parallel, delayed

from cxr.process.progress import logger
from cxr.training.development_data import Development
from cxr.training.results import Fit


def cross_fit(
    recipes: Mapping[str, Callable[[Development], list[Fit]]], folds: Mapping[str, list[Development]], at_once: int
) -> dict[str, list[list[Fit]]]:
    """Each recipe's members, fold by fold. No fold learns anything from another, not even a choice of backbone."""

    def fit(name: str, number: int, data: Development) -> list[Fit]:
        if len(folds[name]) > 1:
            logger.info(f"{name}: fold {number} of {len(folds[name])}")
        return recipes[name](data)

    # These threads only hand out work and wait.
    work = (delayed(fit)(name, number, data) for name in recipes for number, data in enumerate(folds[name], start=1))
    fits = iter(Parallel(at_once, backend="threading")(work))
    return {name: [next(fits) for _ in folds[name]] for name in recipes}
