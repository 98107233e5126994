"""Finding a model by reference."""

import os
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from cxr.model.folder import as_registered
from cxr.model.predictor import Model
from cxr.settings import Accepted

if TYPE_CHECKING:
    from cxr.study import Study

ALIASES = ("champion", "challenger")
Ref = str | int | os.PathLike[str]


def load_model(ref: Ref = "champion") -> Model:
    """`ref` is an alias or a version in the study around the working folder, or the path of a model folder."""
    return following(ref)()


def following(ref: Ref, device: str | None = None) -> Callable[[], Model]:
    """A function that gives the model that `ref` means at that moment. It loads one only when that has changed."""
    if not is_registered(ref):
        return cache(
            lambda: _checked(Model(Path(os.fspath(ref) if isinstance(ref, os.PathLike) else str(ref)), device))
        )
    # Imported here, so that a model folder loads where there is no study.
    from cxr.promotion.standing import version_of
    from cxr.study import Study

    study = Study.around()

    @lru_cache(maxsize=1)
    def load(version: int) -> Model:
        return _checked(registered_model(study, version, device or study.settings.train.device))

    return lambda: load(version_of(study, str(ref)))


def _checked(model: Model) -> Model:
    _ = model.engine
    return model


def is_registered(ref: Ref) -> bool:
    return not isinstance(ref, os.PathLike) and (ref in ALIASES or str(ref).isdecimal())


def registered_model(study: "Study", version: int, device: str | None) -> Model:
    from cxr.promotion.standing import facts_of

    facts = facts_of(study, version)
    if facts["folder"]:
        folder = as_registered(Path(facts["folder"]), version, facts["digest"])
        model = Model(folder, device, Accepted(**facts["accepted"]))
    else:
        from cxr.services.mlflow.registry import Registry

        with Registry.of(study) as registry, registry.folder(version) as folder:
            model = Model(folder, device, Accepted(**facts["accepted"]))
    model.version = str(version)
    return model
