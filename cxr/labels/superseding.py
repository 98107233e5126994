"""An image's label after a later table has spoken of some of its findings."""

from cxr.labels.boxes import boxes_in
from cxr.labels.finding_rules import Finding
from cxr.labels.readings import WHOLE, Reading, as_label, readings_in
from cxr.labels.task import Task


def superseded(old: str, new: str, task: Task) -> str:
    """A finding that the new label is silent on keeps its class. A label that decides nothing replaces everything."""
    readings = readings_in(new)
    headings = {heading for reading in readings for heading in reading}
    if not old or (headings == {WHOLE} and task.class_of(new) is None):
        return new
    silent = [
        finding
        for finding in task.findings
        if finding.class_of(new) is None and not any(map(finding.is_named_by, headings))
    ]
    kept = _kept(old, silent, keeps_whole=WHOLE not in headings)
    return as_label([kept | reading for reading in readings])


def with_boxed_findings(old: str, new: str, boxes: str, task: Task) -> str:
    """For a table of boxes alone. A box says that its finding is there, and nothing of the others."""
    if task.class_of(old) is None:
        return new
    boxed = [finding for finding in task.findings if any(box.shows(finding) for box in boxes_in(boxes))]
    answers = {finding.name: "yes" for finding in boxed if finding.class_of(old) != 1}
    return superseded(old, as_label([answers]), task) if answers else old


def _kept(old: str, findings: list[Finding], keeps_whole: bool) -> Reading:
    """What gives these findings their old classes. Where it can be, that is the old text, for lists that may change."""
    first, *others = readings_in(old)
    if not (findings and others) and keeps_whole:
        return {
            heading: answer
            for heading, answer in first.items()
            if findings and (heading == WHOLE or any(finding.is_named_by(heading) for finding in findings))
        }
    classes = {finding.name: finding.class_of(old) for finding in findings}
    return {name: ("no", "yes")[value] for name, value in classes.items() if value is not None}
