"""A new study."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from cxr.data.identity import StudyKey
from cxr.errors import CxrError
from cxr.files import write_text
from cxr.integrations import dvc_repo, git
from cxr.presets.studies import DEMO_PATIENTS, GITIGNORE, params_text, pipeline_text
from cxr.stages.staleness import record_code_versions
from cxr.study import Study


def create_study(folder: Path, preset: str) -> Study:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CxrError(f"{folder} exists and is not an empty folder. Name a new one.")
    folder.mkdir(parents=True, exist_ok=True)
    study = Study(folder)
    try:
        git.start_repository(study.root)
        dvc_repo.start_repository(study)
        write_text(study.root / ".gitignore", GITIGNORE)
        write_text(study.params, params_text(preset))
        write_text(study.root / "dvc.yaml", pipeline_text())
        record_code_versions(study)
        StudyKey.draw(study.key)
        dvc_repo.add(study, study.key)
        if preset == "demo":
            add_phantoms(study)
            dvc_repo.add(study, study.raw)
        git.commit_everything(study.root, f"Start a study from the {preset} preset")
    except BaseException:
        # The folder was empty, so nothing in it is the user's.
        for path in study.root.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise
    return study


def add_phantoms(study: Study) -> None:
    from cxr.data.phantoms import write_phantoms
    from cxr.intake.batch import import_batch

    with TemporaryDirectory() as folder:
        import_batch(study, Path(folder), write_phantoms(Path(folder), range(DEMO_PATIENTS)), external=None)
