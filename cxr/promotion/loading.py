"""Finding a model by reference."""

import os
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from cxr.errors import CxrError
from cxr.model.folder import as_registered
from cxr.model.predictor import Model
from cxr.settings import Accepted

if TYPE_CHECKING:
    from cxr.study import Study

ALIASES = ("champion", "challenger")
Ref = str | int | os.PathLike[str]


def load_model(ref: Ref = "champion", study: str | os.PathLike[str] = ".") -> Model:
    """`ref` is an alias or a version of the `study` in or around that folder, or the path of a model folder."""
    return following(ref, folder=Path(study))()


def following(ref: Ref, device: str | None = None, folder: Path | None = None) -> Callable[[], Model]:
    """A function that gives the model that `ref` means at that moment. It loads one only when that has changed."""
    if not is_registered(ref):
        return cache(lambda: model_of(None, ref, device))
    # Imported here, so that a model folder loads where there is no study.
    from cxr.promotion.standing import version_of
    from cxr.study import Study

    study = Study.around(folder)
    load = lru_cache(maxsize=1)(lambda version: model_of(study, version, device))
    return lambda: load(version_of(study, str(ref)))


def model_of(study: "Study | None", ref: Ref, device: str | None = None) -> Model:
    """One that has passed its self-check."""
    device = device or (study.settings.train.device if study else None)
    if not is_registered(ref):
        model = Model(Path(os.fspath(ref) if isinstance(ref, os.PathLike) else str(ref)), device)
    elif study:
        from cxr.promotion.standing import version_of

        model = registered_model(study, version_of(study, str(ref)), device)
    else:
        raise CxrError(f"{ref!r} names a model of a study, and this is not inside one. Give a model folder.")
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
