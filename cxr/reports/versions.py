"""The months side by side: one table and one plot of every version."""

from typing import Any

from pydantic import BaseModel

from cxr.evaluation.intervals import Estimate
from cxr.reports import figures
from cxr.reports.pages import data_url, render
from cxr.settings import PromotionSettings

FIGURES = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}
COLOURS = {"pass": "#12612f", "inconclusive": "#b07400", "fail": "#a11a1a"}


class VersionRow(BaseModel):
    version: int
    made: str
    architecture: str
    synthetic: bool
    data_version: str
    images: dict[str, int]  # by split
    findings: int
    figures: dict[str, Estimate]
    verdict: str | None
    state: str
    decision: dict[str, Any] | None

    def figure(self, key: str) -> Estimate:
        return self.figures.get(key, Estimate())


def versions_page(name: str, rows: list[VersionRow], policy: PromotionSettings) -> str:
    synthetic = any(row.synthetic for row in rows)
    plot = data_url(_plot(rows, policy, synthetic), "image/png")
    return render("versions.html", name=name, rows=rows, plot=plot, figures=figures, keys=FIGURES, synthetic=synthetic)


def _plot(rows: list[VersionRow], policy: PromotionSettings, synthetic: bool) -> bytes:
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import MaxNLocator

    from cxr.reports.canvas import png

    figure = Figure(figsize=(10.5, 3), layout="constrained")
    floors = {"sensitivity": policy.min_sensitivity, "specificity": policy.min_specificity}
    for axes, (key, title) in zip(figure.subplots(1, len(FIGURES)), FIGURES.items(), strict=True):
        for row in (row for row in rows if row.figure(key).value is not None):
            own, colour = row.figure(key), COLOURS[str(row.verdict)]
            is_approved = bool(row.decision and row.decision["action"] == "approve")
            axes.plot([row.version] * 2, [own.low, own.high], color=colour)
            axes.plot(row.version, own.value, "o", color=colour, markerfacecolor=colour if is_approved else "white")
        if key in floors:
            axes.axhline(floors[key], color="grey", linestyle="dashed", linewidth=1)
        axes.set(title=title + " (synthetic)" * synthetic, xlabel="Version")
        axes.set_xlim(rows[0].version - 0.5, rows[-1].version + 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    return png(figure)
