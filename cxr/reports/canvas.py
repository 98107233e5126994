"""What every plot shares."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

LINES = {"#1f5fbf": "solid", "#d9730d": "dashed"}  # told apart in grey print, and where they overlap
COLOURS = list(LINES)


def canvas(title: str, across: str, up: str, synthetic: bool, width: float = 3.5) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, 3.3), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title + (" (synthetic)" if synthetic else ""), fontsize=11)
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=140)
    return content.getvalue()
