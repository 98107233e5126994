"""The monitoring page. It holds only aggregates, so MLflow gets the same one."""

from functools import partial

import numpy as np
from pydantic import BaseModel, computed_field

from cxr.model.appearance import ANOTHER_SITE
from cxr.model.drift_reference import Reference
from cxr.monitoring.drift import Check
from cxr.reports.canvas import COLOURS, canvas, png
from cxr.reports.pages import data_url, render


class DriftReport(BaseModel):
    """One batch beside the champion's reference. `seen` counts images of patients that it was fitted or tuned on."""

    model: str
    version: int
    made: str
    synthetic: bool
    images: int
    patients: int
    labelled: int
    seen: int
    unreadable: int
    left_out: int
    checks: list[Check]
    another_site: bool = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def result(self) -> str:
        results = {check.result for check in self.checks}
        return next((result for result in ("drift", "not shown", "steady") if result in results), "not checked")

    @property
    def sentence(self) -> str:
        return self._of_the_checks + f" {ANOTHER_SITE}" * self.another_site

    @property
    def _of_the_checks(self) -> str:
        if drifted := [check.title for check in self.checks if check.result == "drift"]:
            return f"These checks raise an alarm: {', '.join(drifted)}."
        checked = sum(check.result == "steady" for check in self.checks)
        sentence = f"No drift in {checked} checks." if checked else "The batch is too small to judge drift."
        if unshown := " and ".join(dict.fromkeys(check.key for check in self.checks if check.result == "not shown")):
            sentence += f" The labelled patients so far do not show {unshown} to be above the floor, or under it."
        return sentence


def monitor_page(watch: DriftReport, reference: Reference) -> str:
    profiles, plots = {check.key: check.profile for check in watch.checks}, {}
    wide_canvas = partial(canvas, synthetic=watch.synthetic, width=5)
    if shift := profiles["features"]:
        figure, axes = wide_canvas("Shift of the features", "Principal axis", "Standard deviations")
        axes.bar([str(number + 1) for number in range(len(shift))], shift, color=COLOURS[0])
        reach = max(1, 1.1 * np.abs(shift).max())
        axes.set_ylim(-reach, reach)
        axes.axhline(0, color="grey", linewidth=1)
        plots["shift of the features"] = png(figure)
    if shares := profiles["scores"]:
        figure, axes = wide_canvas("Scores", "Validation's fifths, from lowest to highest", "% of images")
        places = np.arange(1, len(shares) + 1)
        axes.bar(places - 0.2, 100 * np.array(reference.score_shares), 0.4, color="#aab3c0", label="validation")
        axes.bar(places + 0.2, 100 * np.array(shares), 0.4, color=COLOURS[0], label="this batch")
        axes.set_xticks(places)
        axes.margins(y=0.2)
        axes.legend(frameon=False, ncols=2, loc="upper left")
        plots["scores"] = png(figure)
    images = {name: data_url(content, "image/png") for name, content in plots.items()}
    return render("monitor.html", watch=watch, reference=reference, plots=images, synthetic=watch.synthetic)
