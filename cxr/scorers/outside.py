"""An outside scorer's calls on a set of cases."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import logit

from cxr.errors import CxrError
from cxr.evaluation.calibration import fit_calibration
from cxr.evaluation.cases import Cases
from cxr.evaluation.threshold import choose_threshold, how_set
from cxr.gate.sample_size import aim_of_threshold
from cxr.labels.finding_rules import Finding
from cxr.labels.task import Task, cases_of
from cxr.scorers.score_table import ScoreTable
from cxr.scorers.values import values_of
from cxr.settings import AUTO, Settings, ThresholdRule

NO_SCORE = "it gave no score"
Kind = Literal["model", "scores", "reads"]
Thresholds = float | Mapping[str, float] | None  # one for all, or by the name of a scorer or a finding


@dataclass(frozen=True)
class Calls:
    """One scorer on one finding. `cases` has `given`, which is its own score, and what the gate needs."""

    kind: Kind
    cases: pd.DataFrame
    threshold: float | None
    threshold_was: str
    notes: tuple[str, ...] = ()


def calls_of_table(
    table: ScoreTable,
    catalog: pd.DataFrame,
    images: pd.DataFrame,
    development: pd.DataFrame,
    settings: Settings,
    thresholds: Thresholds,
) -> Iterator[tuple[str, dict[str, Calls]]]:
    """For each of its scorers and findings. Without a threshold, one is chosen on the `development` images."""
    lines = table.lines_of(catalog)
    if not images["path"].isin(lines.index).any():
        raise CxrError(f"{table.name} has a row for none of the {len(images):,} images to judge. Check the table.")
    for scorer, by_finding in table.cells.items():
        found = {}
        for finding in (own for own in Task(settings.task).findings if own.name in by_finding):
            where = f"The column {scorer!r} of {table.name}"
            values = values_of(by_finding[finding.name], finding, where)
            by_path = _by_path(values.numbers, lines, table.name)
            cases, earlier = (
                cases_of(part, finding).assign(given=lambda own, by_path=by_path: own["path"].map(by_path))
                for part in (images, development)
            )
            own = (
                thresholds.get(scorer, thresholds.get(finding.name)) if isinstance(thresholds, Mapping) else thresholds
            )
            if values.are_reads:
                threshold, was = 1.0, ""
            elif own is not None:
                threshold, was = own, "given"
            else:
                threshold, was = _chosen(earlier.dropna(subset="given"), cases, finding, settings, where)
            notes = _notes(cases["given"], values.unread, None if values.are_reads else threshold)
            kind: Kind = "reads" if values.are_reads else "scores"
            scored = cases.assign(score=cases["given"], predicted=(cases["given"] >= threshold).astype(int), refusal="")
            found[finding.name] = Calls(kind, against_it_if_missing(scored), threshold if was else None, was, notes)
        yield scorer, found


def against_it_if_missing(cases: pd.DataFrame) -> pd.DataFrame:
    """A case without a score is a wrong call, and ranks below every negative or above every positive."""
    missing, scores = cases["score"].isna(), cases["score"].dropna()
    lowest, highest = (scores.min(), scores.max()) if len(scores) else (0.0, 0.0)
    margin = 1 + 1e-6 * max(abs(lowest), abs(highest))
    return cases.assign(
        score=cases["score"].mask(missing, np.where(cases["label"] == 1, lowest - margin, highest + margin)),
        predicted=cases["predicted"].mask(missing, 1).astype(int),
        refusal=cases["refusal"].fillna("").mask(missing, NO_SCORE),
    )


def _by_path(numbers: pd.Series, lines: pd.Series, table: str) -> pd.Series:
    rows = pd.DataFrame({"line": lines, "value": lines.map(numbers)}).dropna().rename_axis("path").reset_index()
    rows = rows.drop_duplicates(["path", "value"])
    if len(clash := rows[rows["path"].duplicated(keep=False)].sort_values(["path", "line"])):
        raise CxrError(
            f"{table}, lines {clash['line'].iloc[0]} and {clash['line'].iloc[1]}: both name one image, with different "
            "scores. Keep the right row, or add a column that names each image's file or UID."
        )
    return rows.set_index("path")["value"]


def _chosen(
    development: pd.DataFrame, test: pd.DataFrame, finding: Finding, settings: Settings, where: str
) -> tuple[float, str]:
    """By the study's own rule, on the scorer's own scale."""
    patients = Cases.of(development.assign(score=0.0, predicted=0)).patients_by_class
    if min(patients) < settings.data.min_patients:
        raise CxrError(
            f"{where} needs a threshold, and none may be chosen on the cases that it is judged on. Give the vendor's "
            f"with --threshold, or add the images to a study and score its development patients too: "
            f"{settings.data.min_patients} of each class, where the table has {min(patients)}."
        )
    rule = settings.threshold.of(finding.name)
    rule = ThresholdRule(sensitivity=AUTO) if rule.method == "fixed" else rule  # that value is a cxr model's
    calibration = fit_calibration(development["given"], development["label"])
    cases = Cases.of(development.assign(score=calibration.score(development["given"]), predicted=0))
    in_test = Cases.of(test.assign(score=0.0, predicted=0)).patients_by_class
    probability = choose_threshold(
        cases, rule, aim_of_threshold(patients, in_test, settings.promotion.of(finding.name))
    )
    threshold = (float(logit(probability)) - calibration.intercept) / calibration.slope
    was = how_set({f"threshold.{name}": value for name, value in rule})
    return float(f"{threshold:.9g}"), re.sub("validation", f"{sum(patients):,} development patients", was)


def _notes(given: pd.Series, unread: pd.Series, threshold: float | None) -> tuple[str, ...]:
    notes = []
    if missing := int(given.isna().sum()):
        example = f", such as {unread.iloc[0]!r} in line {unread.index[0]}" if len(unread) else ""
        notes.append(f"It has no score for {missing:,} of {len(given):,} images{example}. Each counts as an error.")
    low, high = given.min(), given.max()
    if threshold is not None and (not low < threshold <= high or threshold < 1 < high / 10):
        notes.append(
            f"Its scores run from {low:g} to {high:g}. Check that the threshold {threshold:g} is on that scale."
        )
    return tuple(notes)
