"""What the audit found, as aggregates. Nothing here names a patient or a file, so it may go to MLflow."""

from typing import Self

import pandas as pd
from pydantic import BaseModel

from cxr.cohort.selection import BOTH_SIDES, CONFLICTING, JOINS_SPLITS, OVERLAPS, Selection, conflicting
from cxr.imaging.suitability import LOOKS_LATERAL
from cxr.labels.finding_rules import Finding
from cxr.labels.task import UNLABELLED

PROBES = {
    "border": "the outer tenth of the image",
    "file": "the file's size, shape, mode and bytes",
    "metadata": "site, view, scanner, age and sex",
}
WARNING_AUC = 0.7
CLASSES = {"positive": 1, "negative": 0, "unknown": UNLABELLED}
_LOSSES = {
    "unreadable": "Unreadable files: {}.",
    "missing": "Labelled files that are missing: {}.",
    "withdrawn": "Images of withdrawn patients, unused but still to be deleted with `cxr data remove`: {}.",
    "pending": "Images that wait for a label: {}.",
    "no class": "Images left out because their label fits no single class: {}.",
    "unmatched": "Table rows that match no image: {}.",
    CONFLICTING: "Duplicates left out because their labels conflict: {}.",
    BOTH_SIDES: "Images left out because their patient or picture is on both sides of a given split: {}.",
    JOINS_SPLITS: "Images left out because a duplicate or a corrected id ties patients of different splits: {}.",
    OVERLAPS: "External images left out because their patient or picture is in the study's own data: {}.",
}


class Check(BaseModel):
    """One expectation of the suite."""

    title: str
    expectation: str
    success: bool
    observed: str
    remedy: str


class FindingAudit(BaseModel):
    """Of the study's own images. `shortcuts` is empty for a finding that is too rare to learn."""

    images: dict[str, int]
    patients: dict[str, int]
    too_rare: bool
    shortcuts: dict[str, float] = {}

    @classmethod
    def of(cls, images: pd.DataFrame, finding: Finding, least: int) -> Self:
        classes = {name: images[images[finding.column] == label] for name, label in CLASSES.items()}
        patients = {name: members["group"].nunique() for name, members in classes.items()}
        too_rare = min(patients["positive"], patients["negative"]) < least
        return cls(images={name: len(own) for name, own in classes.items()}, patients=patients, too_rare=too_rare)


class Audit(BaseModel):
    passed: bool
    synthetic: bool
    checks: list[Check]
    files: dict[str, int]
    images: dict[str, int]
    groups: int
    duplicate_sets: int
    near_duplicate_pairs: int
    laterals: int = 0  # known by their pixels alone
    shortcuts: dict[str, float]  # the highest over the findings
    findings: dict[str, FindingAudit] = {}
    warnings: list[str]


def summarise_audit(
    manifest: pd.DataFrame,
    selection: Selection,
    near_pairs: int,
    checks: list[Check],
    findings: dict[str, FindingAudit],
) -> Audit:
    """`manifest` has the statuses that `selection` gave."""
    cohort = selection.cohort
    files = manifest["status"].value_counts().to_dict()
    aucs = pd.DataFrame({name: finding.shortcuts for name, finding in findings.items()}).T
    warnings = [
        f"A probe that sees only {PROBES[probe]} reaches an AUC of {_listed(high, len(findings) > 1)}. "
        "A model can learn the same shortcut."
        for probe, own in aucs.items()
        if len(high := own[own >= WARNING_AUC])
    ]
    if len(findings) > 1 and (rare := [name for name, finding in findings.items() if finding.too_rare]):
        warnings.append(f"Findings with too few patients to learn from, which are set aside: {', '.join(rare)}.")
    own, external = cohort[cohort["external"] == ""], cohort[cohort["external"] != ""]
    if anonymous := int((own["patient"] == "").sum()):
        warnings.append(
            f"Patient ids are unknown for {anonymous:,} of {len(own):,} images. Each counts as its own patient, "
            "so one person may be in both training and test, which would flatter every figure."
        )
    if anonymous := int((external["patient"] == "").sum()):
        warnings.append(f"External images without a patient id, which count as one patient each: {anonymous:,}.")
    warnings += [text.format(f"{files[status]:,}") for status, text in _LOSSES.items() if status in files]
    if laterals := int((manifest["reason"] == LOOKS_LATERAL).sum()):
        warnings.append(f"Images left out because they look like lateral radiographs: {laterals:,}.")
    if disputed := int(cohort.loc[conflicting(cohort), "copies"].nunique()):
        warnings.append(f"Sets of duplicates with conflicting labels that the given test folder keeps: {disputed:,}.")
    if selection.pooled_validation:
        warnings.append(
            f"The given validation folder ({selection.pooled_validation} images) is too small to use, "
            "so it was pooled with train."
        )
    return Audit(
        passed=all(check.success for check in checks),
        synthetic=bool((manifest["synthetic"] != "").any()),
        checks=checks,
        files=files,
        images={
            "positive": (own["label"] == 1).sum(),
            "negative": (own["label"] == 0).sum(),
            "external": len(cohort) - len(own),
        },
        groups=own["group"].nunique(),
        duplicate_sets=(selection.images["copies"].value_counts() > 1).sum(),
        near_duplicate_pairs=near_pairs,
        laterals=laterals,
        shortcuts=aucs.max().to_dict(),
        findings=findings,
        warnings=warnings,
    )


def _listed(aucs: pd.Series, with_names: bool) -> str:
    return ", ".join(f"{auc:.2f}{f' for {name}' * with_names}" for name, auc in aucs.items())
