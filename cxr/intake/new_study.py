"""A new study."""

from pathlib import Path
from tempfile import TemporaryDirectory

from cxr.cohort.fingerprints import StudyKey
from cxr.files import new_folder, write_text
from cxr.intake.recovery import recover
from cxr.services import git
from cxr.services.dvc import repo as dvc_repo
from cxr.stages import code
from cxr.study import Study
from cxr.study.preset_files import DEMO_PATIENTS, gitignore_text, params_text, pipeline_text, write_plot_templates


def create_study(folder: Path, preset: str) -> Study:
    with new_folder(folder):
        study = Study(folder)
        git.start_repository(study.root)
        dvc_repo.start_repository(study)
        write_text(study.root / ".gitignore", gitignore_text())
        write_text(study.params, params_text(preset))
        write_text(study.root / "dvc.yaml", pipeline_text())
        write_plot_templates(study.root)
        code.run(study)
        StudyKey.draw(study.key)
        dvc_repo.add(study, study.key)
        recover(study)
        if preset == "demo":
            add_phantoms(study)
            dvc_repo.add(study, study.raw)
        git.commit_everything(study.root, f"Start a study from the {preset} preset")
    return study


def add_phantoms(study: Study) -> None:
    from cxr.imaging.phantoms import write_phantoms
    from cxr.intake.batch import import_batch

    with TemporaryDirectory() as folder:
        import_batch(study, Path(folder), [write_phantoms(Path(folder), range(DEMO_PATIENTS))])
