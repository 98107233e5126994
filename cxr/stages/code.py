"""Write each stage's version into `code.yaml`, where DVC takes it for a parameter.

A study cannot name an installed file as a dependency. Through a link to `cxr/versions.py` DVC sees an upgrade, and
runs this stage again.
"""

from pathlib import Path

from cxr import versions
from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.ledger import Ledger
from cxr.files import file_digest, replacing, value_digest, write_text
from cxr.journal.entries import Journal
from cxr.model.folder import SPEC
from cxr.recipes import backbones_in_use
from cxr.services.dvc.files import recorded_code_versions
from cxr.stages.seen_patients import keys_at_hand, remember_earlier_studies
from cxr.stages.starting_models import file_of, starting_folders
from cxr.study import Study


def run(study: Study) -> None:
    lines = [f'{stage}: "{version}"\n' for stage, version in code_versions(study).items()]
    write_text(study.code_versions, "".join(["# Written by cxr: the version of each stage.\n", *lines]))
    link_versions(study)
    remember_earlier_studies(study)


def link_versions(study: Study) -> None:
    link = study.root / ".cxr-source/versions.py"
    if link.resolve() != Path(versions.__file__).resolve():
        with replacing(link) as draft:
            draft.symlink_to(versions.__file__)


def code_versions(study: Study) -> dict[str, str]:
    current = dict(versions.STAGES)
    # DVC cannot see a backbone's file or a model folder either, since only params.yaml names them.
    if files := [file for entry in backbones_in_use(study.settings) if (file := file_of(study, entry))]:
        current["train"] += "+" + value_digest([file.is_file() and file_digest(file) for file in files])[:12]
    if folders := starting_folders(study):
        models = [(folder / SPEC).is_file() and file_digest(folder / SPEC) for folder in folders]
        seen = value_digest(
            [models, sorted(keys_at_hand(study)), study.settings.data.starting_model_shares_patient_ids]
        )
        for stage in ("split", "train", "evaluate"):
            current[stage] += "+" + seen[:12]
    # Nor the journal, where two copies of the study may have given a patient different splits.
    if study.key.is_file() and (disputed := Ledger(StudyKey(study.key), Journal(study).facts("splits")).disputed):
        current["validate"] += "+" + value_digest(disputed)[:12]
    return current


def outdated_stages(study: Study) -> list[str]:
    """Those that DVC will find stale once this stage has run."""
    recorded = recorded_code_versions(study)
    return [stage for stage, version in code_versions(study).items() if recorded.get(stage) != version]
