"""What `cxr evaluate` leaves: a page, a row for each image, and the figures."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from cxr.evaluation.cases import Cases
from cxr.files import csv_text, value_digest, write_text
from cxr.gate.criteria import Verdict
from cxr.model.predictor import status_of
from cxr.reports.evaluation import evaluation_page
from cxr.reports.evaluation_content import EvaluationContent, Judged
from cxr.scorers.outside import NO_SCORE
from cxr.scorers.side_by_side import Beside

FIGURES = ("auc", "sensitivity", "specificity")


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The figures are the first scorer's, by patient. With several findings they are the means over those."""

    auc: float | None
    sensitivity: float | None
    specificity: float | None
    verdict: Verdict
    page: Path
    rows_file: Path
    rows: pd.DataFrame  # one for each image, finding and scorer
    content: EvaluationContent

    def __repr__(self) -> str:
        return f"Evaluation({', '.join(f'{name}={getattr(self, name)!r}' for name in (*FIGURES, 'verdict', 'page'))})"

    def as_json(self) -> dict[str, Any]:
        scorers, content = [_as_json(scorer) for scorer in self.content.scorers], self.content
        about = {"images": len(content.images), "patients": content.images["group"].nunique()}
        about |= {"left_out": content.left_out, "synthetic": content.synthetic, "paired_with": content.rival}
        cautions = [*content.cautions, *scorers[0]["cautions"]]
        files = {"page": str(self.page), "rows": str(self.rows_file)}
        return scorers[0] | about | files | {"cautions": cautions, "scorers": scorers}


def write_evaluation(content: EvaluationContent, folder: Path) -> Evaluation:
    rows = pd.concat([_rows(name, own) for scorer in content.scorers for name, own in scorer.figures.items()])
    table = csv_text(rows)
    stem = folder.absolute() / f"evaluation-{content.made[:10]}-{value_digest(table)[:8]}"
    write_text(rows_file := stem.with_suffix(".csv"), table)
    write_text(page := stem.with_suffix(".html"), evaluation_page(content, rows_file.name))
    first = content.scorers[0]
    auc, sensitivity, specificity = _means(first, "by_patient").values()
    verdict = first.judgement.verdict
    return Evaluation(auc, sensitivity, specificity, verdict, page, rows_file, rows.reset_index(drop=True), content)


def _rows(finding: str, own: Beside) -> pd.DataFrame:
    cases = own.calls.cases
    status = cases["refusal"].map(lambda refusal: "missing" if refusal == NO_SCORE else status_of(refusal))
    return pd.DataFrame(
        {
            "path": cases["file"].map(str) if "file" in cases else cases["path"],
            "patient": cases["patient"],
            "scorer": own.name,
            "finding": finding,
            "label": cases["label"],
            "score": cases["given"],
            "predicted": cases["predicted"].astype("Int64").where(status == "ok"),
            "status": status,
            "correct": Cases.of(cases).correct.astype(int),
        }
    )


def _means(scorer: Judged, part: str) -> dict[str, float | None]:
    figures = ([getattr(own.summary, part)[key].value for own in scorer.figures.values()] for key in FIGURES)
    known = ([value for value in values if value is not None] for values in figures)
    return {key: fmean(values) if values else None for key, values in zip(FIGURES, known, strict=True)}


def _as_json(scorer: Judged) -> dict[str, Any]:
    findings = {
        name: {
            "threshold": own.calls.threshold,
            "missing_or_refused": int((own.calls.cases["refusal"] != "").sum()),
            **own.summary.model_dump(),
            "differences": {key: estimate.model_dump() for key, estimate in own.differences.items()},
            "subgroups": [group.model_dump() for group in scorer.subgroups[name]],
        }
        for name, own in scorer.figures.items()
    }
    thresholds = {name: own["threshold"] for name, own in findings.items()}
    return {
        "name": scorer.name,
        **_means(scorer, "by_patient"),
        "by_image": _means(scorer, "metrics"),
        "threshold": thresholds if len(thresholds) > 1 else next(iter(thresholds.values()), None),
        **scorer.judgement.model_dump(include={"verdict", "criteria", "look"}),
        "cautions": scorer.cautions,
        "findings": findings,
    }
