"""The leaderboard page: each recipe on validation, and every model of the sweep."""

from typing import Any

import pandas as pd

from cxr.networks.architecture import PUBLISHED_BACKBONE, PUBLISHED_HEAD
from cxr.networks.heads import PATTERNS
from cxr.reports.pages import data_url, render

Row = dict[str, Any]
SHADES = 8


def leaderboard_page(rows: list[Row], fits: list[Row], synthetic: bool) -> str:
    """`rows` are those of leaderboard.csv. The page details the best recipe that compared models."""
    compared = next((fit for fit in fits if fit["trials"]), None)
    trials = [row for row in rows if compared and row["recipe"] == compared["recipe"]]
    values: dict[str, Any] = {"winners": [row for row in rows if "val_auc" in row], "fits": fits}
    if compared:
        table = pd.DataFrame(trials)
        # By rank, so that one failed model does not wash out the differences among the rest.
        shades = (SHADES * (1 - (table["cv_auc"].rank(ascending=False, method="min") - 0.5) / len(table))).astype(int)
        cells = {(row["backbone"], row["head"]): row | {"shade": shades[at]} for at, row in enumerate(trials)}
        costs = {"parameters": "Parameters", "latency_ms": "Milliseconds for one image"}
        values |= {
            "settings": compared["settings"],
            "cells": cells,
            "backbones": table.groupby("backbone")["cv_auc"].mean().sort_values(ascending=False),
            "heads": table.groupby("head")["cv_auc"].mean(),
            "smallest": next(row for row in trials if row["smallest_within_one_se"]),
            "published": cells.get((PUBLISHED_BACKBONE, PUBLISHED_HEAD)),
            "patterns": PATTERNS,
            "fronts": [data_url(_front(table, cost, name, synthetic), "image/png") for cost, name in costs.items()],
        }
    return render("leaderboard.html", synthetic=synthetic, trials=trials, **values)


def _front(table: pd.DataFrame, cost: str, name: str, synthetic: bool) -> bytes:
    """`table` has the best first. The line joins the models that nothing cheaper beats."""
    from cxr.reports.canvas import COLOURS, canvas, png  # matplotlib is slow to import

    front = table[table[cost] < table[cost].cummin().shift(fill_value=table[cost].max() + 1)]
    figure, axes = canvas("Quality against cost", name, "Cross-validated AUC", synthetic, width=5.4)
    axes.plot(table[cost], table["cv_auc"], ".", color="#aab3c0", markersize=4)
    label = "nothing cheaper is better"
    axes.plot(front[cost], front["cv_auc"], ".-", color=COLOURS[0], drawstyle="steps-pre", label=label)
    marks = {"best": (table[:1], "*"), "smallest within one SE": (table[table["smallest_within_one_se"]], "o")}
    for label, (rows, marker) in marks.items():
        axes.plot(rows[cost], rows["cv_auc"], marker, color=COLOURS[1], fillstyle="none", markersize=10, label=label)
    axes.set_xscale("log")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    return png(figure)
