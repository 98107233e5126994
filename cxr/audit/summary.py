"""What the audit found, as aggregates. Nothing here names a patient or a file, so it may go to MLflow."""

import pandas as pd
from pydantic import BaseModel

from cxr.cohort.selection import BOTH_SIDES, CONFLICTING, JOINS_SPLITS, OVERLAPS, Selection
from cxr.imaging.suitability import LOOKS_LATERAL

PROBES = {
    "border": "the outer tenth of the image",
    "file": "the file's size, shape, mode and bytes",
    "metadata": "site, view, scanner, age and sex",
}
WARNING_AUC = 0.7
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
    shortcuts: dict[str, float]
    warnings: list[str]


def summarise_audit(
    manifest: pd.DataFrame, selection: Selection, near_pairs: int, checks: list[Check], shortcuts: dict[str, float]
) -> Audit:
    """`manifest` has the statuses that `selection` gave."""
    cohort = selection.cohort
    files = manifest["status"].value_counts().to_dict()
    warnings = [
        f"A probe that sees only {PROBES[name]} reaches an AUC of {auc:.2f}. A model can learn the same shortcut."
        for name, auc in shortcuts.items()
        if auc >= WARNING_AUC
    ]
    if anonymous := int((cohort["patient"] == "").sum()):
        warnings.append(
            f"Patient ids are unknown for {anonymous:,} of {len(cohort):,} images. Each counts as its own patient, "
            "so one person may be in both training and test, which would flatter every figure."
        )
    warnings += [text.format(f"{files[status]:,}") for status, text in _LOSSES.items() if status in files]
    if laterals := int((manifest["reason"] == LOOKS_LATERAL).sum()):
        warnings.append(f"Images left out because they look like lateral radiographs: {laterals:,}.")
    if disputed := int((cohort.groupby("copies")["label"].nunique() > 1).sum()):
        warnings.append(f"Sets of duplicates with conflicting labels that the given test folder keeps: {disputed:,}.")
    if selection.pooled_validation:
        warnings.append(
            f"The given validation folder ({selection.pooled_validation} images) is too small to use, "
            "so it was pooled with train."
        )
    own = cohort[cohort["external"] == ""]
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
        shortcuts=shortcuts,
        warnings=warnings,
    )
