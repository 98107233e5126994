"""Finding a model by reference."""

import os
from pathlib import Path

from cxr.errors import CxrError
from cxr.inference.predictor import Model
from cxr.study import Study
from cxr.training.devices import choose_device

ALIASES = ("champion", "challenger")


def load_model(ref: str | int | os.PathLike[str] = "champion") -> Model:
    """`ref` is an alias or a version in the study around the working folder, or the path of a model folder."""
    if isinstance(ref, os.PathLike) or not (ref in ALIASES or str(ref).isdecimal()):
        return Model(Path(os.fspath(ref) if isinstance(ref, os.PathLike) else str(ref)))

    # Imported here, so that a model folder loads where MLflow is not installed.
    from cxr.integrations.registry import Registry
    from cxr.promotion.log import DecisionLog

    with Registry.of(Study.around()) as registry:
        log = DecisionLog(registry)
        version = {"champion": log.champion, "challenger": log.challenger}[str(ref)] if ref in ALIASES else int(ref)
        if version is None:
            raise CxrError(f"The study has no {ref}. See what it has: cxr status")
        with registry.folder(version) as folder:
            return Model(folder, choose_device(registry.study.settings.train.device))
