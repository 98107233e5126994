"""Copies of a registered model's folder, for another study or another hospital to start from."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from cxr.errors import CxrError
from cxr.model.folder import read_spec
from cxr.promotion.loading import is_registered
from cxr.promotion.standing import version_of
from cxr.services.mlflow.registry import Registry
from cxr.study import Study


def export_folder(ref: str, target: Path) -> None:
    if target.exists():
        raise CxrError(f"{target} exists already. Give a new folder.")
    if not is_registered(ref):
        read_spec(Path(ref))
        _copy(Path(ref), target)
        return
    study = Study.around()
    with Registry.of(study) as registry, registry.folder(version_of(study, ref)) as folder:
        _copy(folder, target)


def lasting_folder(ref: str) -> Path:
    """`ref` may also be a study, for its champion. A version's copy stays in its own study, beside its key."""
    if is_registered(ref):
        study = Study.around()
    elif Study(Path(ref)).params.is_file():
        study, ref = Study(Path(ref)), "champion"
    else:
        return Path(ref).resolve()
    with Registry.of(study) as registry:
        version = version_of(study, ref)
        target = study.model_copies / f"v{version}-{registry.digest(version)[:8]}"
        if not target.exists():
            with registry.folder(version) as folder:
                _copy(folder, target)
    return target


def _copy(folder: Path, target: Path) -> None:
    """Whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent) as scratch:
        Path(shutil.copytree(folder, Path(scratch, "model"))).rename(target)
