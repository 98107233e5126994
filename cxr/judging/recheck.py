"""The development images whose labels are most likely wrong. No test image is ever listed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from cxr.evaluation.calibration import fit_calibration
from cxr.evaluation.cases import Floats
from cxr.files import csv_text, value_digest, write_text
from cxr.intake.recovery import recover
from cxr.labels.finding_rules import Finding, negative_name
from cxr.labels.readings import WHOLE, readings_in
from cxr.labels.tables.label_table import AS_LISTED
from cxr.labels.task import UNLABELLED, Task, logit_column
from cxr.reports.pages import render, thumbnail
from cxr.services.dvc import pipeline
from cxr.stages.before_a_run import update_splits
from cxr.stages.inputs import images_in_use, pixels_of, validation_cases
from cxr.study import RAW, Study, artifacts

SHOWN_SIDE = 224


@dataclass(frozen=True)
class Recheck:
    """`images` has them all, the most doubtful first. `doubt` is the chance given to the other class of `finding`."""

    images: pd.DataFrame
    page: Path
    worksheet: Path


def recheck(study: Study, shown: int) -> Recheck:
    with study.exclusively():
        recover(study)
        update_splits(study)
        task, images = Task(study.settings.task), images_in_use(study).query("split in ('train', 'val')")
        held_out = _held_out_logits(study, images, task)
        probed = held_out.isna().all(axis=1)
        doubts = _doubts(images, held_out, task)
        if probed.any():
            from cxr.judging.label_probe import probe_logits  # torch is slow to import

            doubts[probed] = _doubts(images, probe_logits(study, images, task), task)[probed]
        doubts = doubts.dropna(how="all")
        ranked = images.loc[doubts.index].assign(doubt=doubts.max(axis=1), finding=doubts.idxmax(axis=1))
        ranked = ranked.sort_values(["doubt", "path"], ascending=[False, True])
        ranked["labelled"] = [_class_name(row, task) for _, row in ranked.iterrows()]

        table = csv_text(_worksheet(study, ranked, task))
        stem = artifacts.RECHECKS.at(study) / f"labels-{value_digest(table)[:8]}"
        if not (worksheet := stem.with_suffix(".csv")).exists():  # a reader may be filling it in
            write_text(worksheet, table)
        pixels, rows = pixels_of(study, ranked[:shown])
        cases = ranked[:shown].assign(view=[thumbnail(pixels[row], SHOWN_SIDE) for row in rows]).to_dict("records")
        about = {"images": len(ranked), "probed": int(probed.sum()), "worksheet": worksheet.name}
        page = render("recheck.html", cases=cases, **about, synthetic=bool((images["synthetic"] != "").any()))
        write_text(stem.with_suffix(".html"), page)
    listed = ranked[["path", "patient", "finding", "labelled", "doubt"]].reset_index(drop=True)
    return Recheck(listed, stem.with_suffix(".html"), worksheet)


def _held_out_logits(study: Study, images: pd.DataFrame, task: Task) -> pd.DataFrame:
    """From the networks that did not learn from each image, if today's data has been trained on."""
    logits = pd.DataFrame(np.nan, images.index, [finding.name for finding in task.findings])
    if "train" not in pipeline.changed(study):
        cases, recipe = validation_cases(study).set_index("path"), artifacts.FITS.read(study).fits[0].recipe
        for finding in task.among(cases):
            logits[finding.name] = images["path"].map(cases[logit_column(finding.column, recipe)].astype(float))
    return logits


def _doubts(images: pd.DataFrame, logits: pd.DataFrame, task: Task) -> pd.DataFrame:
    def doubt(finding: Finding) -> pd.Series:
        known = (images[finding.column] != UNLABELLED) & logits[finding.name].notna()
        labels, own = images.loc[known, finding.column], logits.loc[known, finding.name]
        if labels.nunique() < 2:
            return pd.Series(np.nan, images.index)
        scores: Floats = fit_calibration(own, labels).score(own)
        return pd.Series(expit(np.where(labels == 1, -scores, scores)), own.index)

    return pd.DataFrame({finding.name: doubt(finding) for finding in task.findings}, images.index)


def _class_name(image: pd.Series, task: Task) -> str:
    finding = next(own for own in task.findings if own.name == image["finding"])
    return finding.name if image[finding.column] == 1 else negative_name(finding.name)


def _worksheet(study: Study, ranked: pd.DataFrame, task: Task) -> pd.DataFrame:
    """With today's labels filled in. Only the rows that a reader edits count."""
    columns = study.settings.data.columns
    sheet = pd.DataFrame({columns.file or "file": ranked["path"].str.removeprefix(f"{RAW}/")})
    are_whole = all(readings_in(text) == [{WHOLE: text}] for text in ranked["label_text"].unique())
    if columns.label or (are_whole and not task.has_several):
        sheet[columns.label or "label"] = ranked["label_text"]
    else:
        for finding in task.findings:
            sheet[finding.name] = ranked[finding.column].map({1: "yes", 0: "no", UNLABELLED: ""})
    sheet[AS_LISTED] = sheet.iloc[:, 1:].agg("/".join, axis=1)
    about = {"doubt about": ranked["finding"]} if task.has_several else {}
    return sheet.assign(doubt=ranked["doubt"].round(4), rank=np.arange(1, len(sheet) + 1), **about)
