"""Find duplicates, leaks and shortcuts, and stop the run if the manifest fails its expectations."""

import pandas as pd

from cxr.audit.duplicates import PairMemory, near_duplicates
from cxr.audit.shortcuts import cross_validated_aucs, probe_features
from cxr.audit.summary import FindingAudit, summarise_audit
from cxr.cohort.manifest import RADIOGRAPHS
from cxr.cohort.selection import select
from cxr.errors import CxrError
from cxr.files import write_text
from cxr.imaging.suitability import LOOKS_LATERAL
from cxr.journal.splits import open_ledger
from cxr.labels.task import Task
from cxr.process.progress import logger
from cxr.reports.audit import audit_page
from cxr.services.great_expectations import check_manifest
from cxr.stages.inputs import pixels_of
from cxr.study import Study, artifacts
from cxr.versions import source_digest


def run(study: Study) -> None:
    settings = study.settings.data
    ledger = open_ledger(study)
    manifest = artifacts.MANIFEST.read(study)
    is_radiograph = manifest["status"].isin(RADIOGRAPHS)

    shown = manifest[is_radiograph | (manifest["reason"] == LOOKS_LATERAL)]
    pictures = shown.drop_duplicates("picture").sort_values("picture")
    pixels, rows = pixels_of(study, pictures)
    row_of = pd.Series(rows, index=pictures["picture"])
    memory = PairMemory(study.result_cache / f"pairs-{source_digest('audit')}.npz", list(row_of.index))
    near = [(memory.pictures[i], memory.pictures[j]) for i, j, _ in near_duplicates(pixels, rows, memory=memory)]
    selection = select(manifest[is_radiograph], near, ledger)
    manifest = pd.concat([selection.images, manifest[~is_radiograph]], ignore_index=True).sort_values("path")

    task, own = Task(study.settings.task), selection.cohort.query("external == ''").sort_values("sha256")
    findings = {finding: FindingAudit.of(own, finding, settings.min_patients) for finding in task.findings}
    # A rare finding is set aside, so only the lack of any other stops the run.
    commonest = max(findings, key=lambda at: min(findings[at].patients[name] for name in ("positive", "negative")))
    checks = check_manifest(manifest, settings, commonest)
    failed = [check for check in checks if not check.success]
    if not failed:
        features = probe_features(own, pixels, row_of[own["picture"]].to_numpy())
        for finding, found in findings.items():
            if not found.too_rare:
                found.shortcuts = cross_validated_aucs(features, own[finding.column].to_numpy(), own["group"])
    by_name = {finding.name: found for finding, found in findings.items()}
    audit = summarise_audit(manifest, selection, len(near), checks, by_name)

    artifacts.EXCLUDED.write(study, manifest.loc[manifest["status"] != "usable", ["path", "reason"]])
    copied = selection.images[selection.images["copies"].duplicated(keep=False)].sort_values(["copies", "path"])
    artifacts.DUPLICATES.write(study, copied[["path", "copies", "patient", "label", "status"]])
    artifacts.AUDIT.write(study, audit)
    write_text(artifacts.AUDIT_PAGE.at(study), audit_page(audit, manifest, lambda picture: pixels[row_of[picture]]))
    for warning in audit.warnings:
        logger.warning(f"{warning}")
    if failed:
        causes = "\n".join(f"  Expected: {check.title}; {check.observed}. {check.remedy}" for check in failed)
        raise CxrError(f"The data failed validation.\n{causes}\nThe full audit is in outputs/audit.html.")
    artifacts.COHORT.write(study, selection.cohort)
