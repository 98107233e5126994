"""Finding a model by reference."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cxr.errors import CxrError
from cxr.inference.predictor import Model
from cxr.study import Study
from cxr.training.devices import choose_device

ALIASES = ("champion", "challenger")
Ref = str | int | os.PathLike[str]


def load_model(ref: Ref = "champion") -> Model:
    """`ref` is an alias or a version in the study around the working folder, or the path of a model folder."""
    with model_folder(ref) as (folder, version):
        return Model(folder, choose_device(device_setting(version)))


def device_setting(version: int | None) -> str | None:
    """A model folder belongs to no study."""
    return Study.around().settings.train.device if version else None


@contextmanager
def model_folder(ref: Ref) -> Iterator[tuple[Path, int | None]]:
    """The folder, which may last only as long as the block, and its version if it came from the registry."""
    if isinstance(ref, os.PathLike) or not (ref in ALIASES or str(ref).isdecimal()):
        yield Path(os.fspath(ref) if isinstance(ref, os.PathLike) else str(ref)), None
        return

    # Imported here, so that a model folder loads where MLflow is not installed.
    from cxr.integrations.registry import Registry
    from cxr.promotion.log import DecisionLog

    with Registry.of(Study.around()) as registry:
        log = DecisionLog(registry)
        version = {"champion": log.champion, "challenger": log.challenger}[str(ref)] if ref in ALIASES else int(ref)
        if version is None:
            raise CxrError(f"The study has no {ref}. See what it has: cxr status")
        with registry.folder(version) as folder:
            yield folder, version
