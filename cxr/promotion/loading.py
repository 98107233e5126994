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
    if isinstance(ref, os.PathLike) or not (ref in ALIASES or str(ref).isdecimal()):
        return cache(lambda: Model(Path(os.fspath(ref) if isinstance(ref, os.PathLike) else str(ref))))
    # Imported here, so that a model folder loads where MLflow is not installed.
    from cxr.promotion.decision_log import DecisionLog
    from cxr.services.mlflow.registry import Registry
    from cxr.study import Study

    study = Study.around()

    @lru_cache(maxsize=1)
    def load(version: int) -> Model:
        with Registry.of(study) as registry:
            return registered_model(study, registry, version)

    def behind_the_alias() -> Model:
        with Registry.of(study) as registry:
            log = DecisionLog(registry)
            version = log.champion if ref == "champion" else log.challenger
        if version is None:
            raise CxrError(f"The study has no {ref}. See what it has: cxr status")
        return load(version)

    return behind_the_alias if ref in ALIASES else lambda: load(int(ref))


def registered_model(study: "Study", registry: "Registry", version: int) -> Model:
    with registry.folder(version) as folder:
        model = Model(folder, choose_device(study.settings.train.device), registry.accepted(version))
    model.version = str(version)
    return model
