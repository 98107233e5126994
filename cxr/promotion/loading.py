"""Finding a model by reference."""

import os
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from cxr.errors import CxrError
from cxr.model.predictor import Model
from cxr.networks.devices import choose_device

if TYPE_CHECKING:
    from cxr.services.mlflow.registry import Registry
    from cxr.study import Study

ALIASES = ("champion", "challenger")
Ref = str | int | os.PathLike[str]


def load_model(ref: Ref = "champion") -> Model:
    """`ref` is an alias or a version in the study around the working folder, or the path of a model folder."""
    return following(ref)()


def following(ref: Ref) -> Callable[[], Model]:
    """A function that gives the model that `ref` means at that moment. It loads one only when that has changed."""
    if not is_registered(ref):
        return cache(lambda: Model(Path(os.fspath(ref) if isinstance(ref, os.PathLike) else str(ref))))
    # Imported here, so that a model folder loads where MLflow is not installed.
    from cxr.services.mlflow.registry import Registry
    from cxr.study import Study

    study = Study.around()

    @lru_cache(maxsize=1)
    def load(version: int) -> Model:
        with Registry.of(study) as registry:
            return registered_model(study, registry, version)

    def behind_the_alias() -> Model:
        with Registry.of(study) as registry:
            version = version_of(registry, ref)
        return load(version)

    return behind_the_alias if ref in ALIASES else lambda: load(int(str(ref)))


def is_registered(ref: Ref) -> bool:
    return not isinstance(ref, os.PathLike) and (ref in ALIASES or str(ref).isdecimal())


def version_of(registry: "Registry", ref: Ref) -> int:
    from cxr.promotion.decision_log import DecisionLog

    if ref not in ALIASES:
        return int(str(ref))
    log = DecisionLog(registry)
    if (version := log.champion if ref == "champion" else log.challenger) is None:
        raise CxrError(f"The study of {registry.name} has no {ref}. See what it has: cxr status")
    return version


def registered_model(study: "Study", registry: "Registry", version: int) -> Model:
    with registry.folder(version) as folder:
        model = Model(folder, choose_device(study.settings.train.device), registry.accepted(version))
    model.version = str(version)
    return model
