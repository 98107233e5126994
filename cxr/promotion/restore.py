"""From a version back to the data, settings and outputs that it was made from."""

import shutil
from pathlib import Path

from cxr.errors import CxrError
from cxr.files import new_folder
from cxr.journal.withdrawals import require_none_withdrawn
from cxr.services import git
from cxr.services.dvc.files import committed_data_version
from cxr.services.dvc.remotes import fill_from_cache
from cxr.services.dvc.stores import cache_of
from cxr.services.mlflow.registry import Registry
from cxr.stages import code
from cxr.study import Study


def restore_version(study: Study, version: int, folder: Path) -> str:
    """Into a new study of its own. Returns the commit."""
    with Registry.of(study) as registry:
        commit = registry.commit(version)
    if commit is None:
        raise CxrError(f"Version {version} was registered without a commit. Its review names its data's DVC hash.")
    if not git.has_commit(study.root, commit):
        raise CxrError(f"This repository lacks {commit[:7]}, the commit of version {version}. Get it: git fetch --tags")
    if cache_of(study).replacement_of(committed_data_version(study, commit)):
        raise CxrError(f"Version {version} cannot be restored, because a patient in its data has since withdrawn.")
    with new_folder(folder):
        git.copy_commit(study.root, commit, folder)
        restored = Study(folder)
        for kept in filter(Path.is_dir, (study.journal, study.model_copies)):
            shutil.copytree(kept, restored.local / kept.name)
        if study.earlier_studies.is_file():
            restored.local.mkdir(exist_ok=True)
            shutil.copy(study.earlier_studies, restored.earlier_studies)
        try:
            fill_from_cache(study, restored)
        except CxrError as error:
            raise CxrError(
                f"{error}\nDVC's cache lacks files of version {version}. If a patient has withdrawn since, they are "
                "gone for good. Otherwise get them: dvc fetch --all-tags"
            ) from error
        require_none_withdrawn(restored)
        code.link_versions(restored)
    return commit
