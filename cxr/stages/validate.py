"""Find duplicates, leaks and shortcuts, and stop the run if the manifest fails its expectations."""

import sys

import pandas as pd

from cxr.data.audit import summarise_audit
from cxr.data.cohort import select
from cxr.data.duplicates import near_duplicates
from cxr.data.manifest import read_manifest
from cxr.data.shortcuts import cross_validated_aucs, probe_features
from cxr.data.suitability import LOOKS_LATERAL
from cxr.errors import CxrError
from cxr.files import write_csv, write_json, write_text
from cxr.integrations.expectations import check_manifest
from cxr.reports.audit import audit_page
from cxr.stages.ledger import open_ledger
from cxr.stages.pixels import pixels_of
from cxr.study import Study


def run(study: Study) -> None:
    settings = study.settings.data
    ledger = open_ledger(study)
    manifest = read_manifest(study.outputs / "manifest.csv")
    is_radiograph = manifest["status"].isin(["usable", "pending", "no class"])

    shown = manifest[is_radiograph | (manifest["reason"] == LOOKS_LATERAL)]
    pictures = shown.drop_duplicates("picture").sort_values("picture")
    pixels, rows = pixels_of(study, pictures)
    row_of = pd.Series(rows, index=pictures["picture"])
    near = [(row_of.index[first], row_of.index[second]) for first, second, _ in near_duplicates(pixels, rows)]
    selection = select(manifest[is_radiograph], near, ledger)
    manifest = pd.concat([selection.images, manifest[~is_radiograph]], ignore_index=True).sort_values("path")

    checks = check_manifest(manifest, settings)
    failed = [check for check in checks if not check.success]
    shortcuts = {}
    if not failed:
        own = selection.cohort[selection.cohort["external"] == ""].sort_values("sha256")
        features = probe_features(own, pixels, row_of[own["picture"]].to_numpy())
        shortcuts = cross_validated_aucs(features, own["label"].to_numpy(), own["group"])
    audit = summarise_audit(manifest, selection, len(near), checks, shortcuts)

    write_csv(study.outputs / "excluded.csv", manifest.loc[manifest["status"] != "usable", ["path", "reason"]])
    write_json(study.outputs / "audit.json", audit.model_dump())
    write_text(study.outputs / "audit.html", audit_page(audit, manifest, lambda picture: pixels[row_of[picture]]))
    for warning in audit.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if failed:
        causes = "\n".join(f"  Expected: {check.title}; {check.observed}. {check.remedy}" for check in failed)
        raise CxrError(f"The data failed validation.\n{causes}\nThe full audit is in outputs/audit.html.")
    write_csv(study.outputs / "cohort.csv", selection.cohort)
