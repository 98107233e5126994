"""The plots of MLflow's runs and of the review page."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import roc_curve

from cxr.evaluation import curves
from cxr.evaluation.cases import Cases
from cxr.reports.canvas import COLOURS, LINES, canvas, png
from cxr.scorers.side_by_side import Beside

PANELS_ACROSS = 5


def learning_curves(history: pd.DataFrame, synthetic: bool) -> bytes:
    figure, axes = canvas("Loss by epoch", "Epoch", "Loss, classes weighed equally", synthetic)
    for colour, column, name in zip(COLOURS, ("train_loss", "val_loss"), ("training", "validation"), strict=True):
        axes.plot(history["epoch"], history[column], "o-", color=colour, markersize=3, label=name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    return png(figure)


def _draw_roc(axes: Axes, models: Mapping[str, pd.DataFrame]) -> None:
    """`models` holds each model's cases by its name. A dot marks the threshold, where there is one."""
    axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    for colour, (name, cases) in zip(COLOURS, models.items(), strict=False):
        points, style = curves.roc(cases), LINES[colour]
        axes.plot(points["false_positive_rate"], points["sensitivity"], color=colour, linestyle=style, label=name)
        if len(points) and cases["predicted"].nunique() > 1:
            rates = pd.Series(Cases.of(cases).flagged).groupby(cases["label"].to_numpy()).mean()
            axes.plot(rates.get(0), rates.get(1), "o", color=colour)


def roc_side_by_side(scorers: Sequence[Beside], synthetic: bool) -> bytes:
    """By patient. A dot marks a threshold, and yes and no give only that dot."""
    figure, axes = canvas("ROC", "Healthy patients recalled", "Ill patients found", synthetic, width=4)
    axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    for own, marker in zip(scorers, itertools.cycle("osD^vP"), strict=False):
        exams, rates = Cases.of(own.calls.cases).by_patient(), own.summary.by_patient
        if exams.has_both_classes:
            point = 1 - (rates["specificity"].value or 0), rates["sensitivity"].value or 0
            (dot,) = axes.plot(
                *point, marker, label=textwrap.shorten(own.name.replace("$", "\\$").lstrip("_"), 30), zorder=3
            )
            if own.calls.kind != "reads":
                axes.plot(
                    *roc_curve(exams.positive, exams.score, sample_weight=exams.weight)[:2], color=dot.get_color()
                )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, loc="lower right", fontsize=9)
    return png(figure)


def roc_by_finding(findings: Mapping[str, pd.DataFrame], synthetic: bool, title: str) -> bytes:
    """A panel for each finding's cases."""
    across = min(len(findings), PANELS_ACROSS)
    down = -(-len(findings) // across)
    figure = Figure(figsize=(1 + 2.1 * across, 0.9 + 2.2 * down), layout="constrained")
    for number, (name, cases) in enumerate(findings.items(), start=1):
        axes = figure.add_subplot(down, across, number, xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        _draw_roc(axes, {name: cases})
        axes.set_title(name, fontsize=10)
    figure.suptitle(title + " (synthetic)" * synthetic, fontsize=11)
    figure.supxlabel("1 − specificity", fontsize=10)
    figure.supylabel("Sensitivity", fontsize=10)
    return png(figure)


def evaluation_plots(models: Mapping[str, pd.DataFrame], synthetic: bool) -> dict[str, bytes]:
    """The first model is the candidate. The others appear only on the two curves."""
    candidate = next(iter(models.values()))

    roc_figure, axes = canvas("ROC", "1 − specificity", "Sensitivity", synthetic)
    _draw_roc(axes, models)
    axes.legend(frameon=False, loc="lower right")

    recall_figure, axes = canvas("Precision and recall", "Sensitivity", "PPV", synthetic)
    for colour, cases in zip(COLOURS, models.values(), strict=False):
        points = curves.precision_recall(cases)
        axes.step(points["sensitivity"], points["ppv"], where="pre", color=colour, linestyle=LINES[colour])
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))

    reliability_figure, axes = canvas("Reliability", "Predicted probability", "Share truly positive", synthetic)
    points = curves.reliability(candidate)
    axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    axes.vlines(points["probability"], points["low"], points["high"], color=COLOURS[0], alpha=0.5)
    axes.plot(points["probability"], points["observed"], "o", color=COLOURS[0], markersize=4)

    confusion_figure, axes = canvas("Images, at the threshold", "Model's call", "Label", synthetic)
    counts = np.bincount(2 * candidate["label"] + Cases.of(candidate).flagged, minlength=4).reshape(2, 2)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1.3)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.7 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", fontsize=14, color=colour)
    axes.set_xticks([0, 1], ["negative", "positive"])
    axes.set_yticks([0, 1], ["negative", "positive"], rotation=90, va="center")

    return {
        "roc": png(roc_figure),
        "precision_recall": png(recall_figure),
        "reliability": png(reliability_figure),
        "confusion": png(confusion_figure),
    }
