"""Link the installed source into the study, and hash each stage's part of it.

A study cannot name installed files as dependencies. Through these links DVC sees an upgrade and runs this stage again,
whose hashes then make just the stages stale that the upgrade has changed.
"""

import shutil
from pathlib import Path

from cxr.config import WEIGHTS_SUFFIX
from cxr.data.identity import StudyKey
from cxr.data.ledger import Ledger
from cxr.files import file_digest, value_digest, write_text
from cxr.integrations.dvc_files import stage_inputs
from cxr.integrations.journal import Journal
from cxr.source import PACKAGE, package_files, source_digest
from cxr.study import Study
from cxr.training.recipes import backbones_in_use


def run(study: Study) -> None:
    lines = [f'{stage}: "{digest}"\n' for stage, digest in code_versions(study).items()]
    write_text(study.code_versions, "".join(["# Written by cxr: a hash of the source of each stage.\n", *lines]))
    link_source(study)


def link_source(study: Study) -> None:
    """To files only, so that removing the folder can never reach into the installation."""
    links = {".".join(file.relative_to(PACKAGE).parts): file for file in package_files()}
    if {link.name: link.readlink() for link in study.source_links.glob("*") if link.is_symlink()} != links:
        shutil.rmtree(study.source_links, ignore_errors=True)
        study.source_links.mkdir()
        for name, file in links.items():
            (study.source_links / name).symlink_to(file)


def code_versions(study: Study) -> dict[str, str]:
    versions = {stage: source_digest(f"cxr.stages.{stage}") for stage in stage_inputs(study)}
    # DVC cannot see weights files either, since only params.yaml names them.
    entries = [entry for entry in backbones_in_use(study.settings) if entry.endswith(WEIGHTS_SUFFIX)]
    if files := [study.home / Path(entry).expanduser() for entry in entries]:
        versions["train"] += "+" + value_digest([file.is_file() and file_digest(file) for file in files])[:12]
    # Nor the journal, where two copies of the study may have given a patient different splits.
    if study.key.is_file() and (disputed := Ledger(StudyKey(study.key), Journal(study).facts("splits")).disputed):
        versions["validate"] += "+" + value_digest(disputed)[:12]
    return versions
