"""The page of `cxr evaluate`. It names no image and no patient."""

from cxr.reports.evaluation_content import EvaluationContent
from cxr.reports.pages import data_url, render
from cxr.reports.plots import roc_side_by_side
from cxr.reports.shared_parts import HELPERS


def evaluation_page(content: EvaluationContent, rows_file: str) -> str:
    plots = {
        name: data_url(roc_side_by_side(scorers, content.synthetic), "image/png")
        for name, scorers in content.by_finding.items()
    }
    values = {"content": content, "synthetic": content.synthetic, "plots": plots, "rows_file": rows_file}
    return render("evaluation.html", **values, **HELPERS)
