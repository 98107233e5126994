"""An image's label after a later table has spoken of some of its findings."""

from cxr.labels.boxes import boxes_in, boxes_text
from cxr.labels.finding_rules import Finding
from cxr.labels.readings import WHOLE, Reading, as_label, readings_in
from cxr.labels.task import Task
from cxr.labels.vocabulary import usual_name


def superseded(old: str, new: str, task: Task) -> str:
    """A finding that the new label is silent on keeps its class. A label that decides nothing replaces everything."""
    readings = readings_in(new)
    headings = {heading for reading in readings for heading in reading}
    if not old or (headings == {WHOLE} and task.class_of(new) is None):
        return new
    unsettled = [
        finding
        for finding in task.findings
        if not finding.is_settled_by(headings) and (WHOLE not in headings or finding.class_of(new) is None)
    ]
    kept = _kept(old, unsettled, set(map(usual_name, headings)))
    return as_label([kept | reading for reading in readings])


def with_boxed_findings(old: str, new: str, task: Task) -> str:
    """For a table of boxes alone. A box says that its finding is there, and nothing of the others."""
    answers = {finding.name: "yes" for finding in task.findings if finding.class_of(new) == 1 != finding.class_of(old)}
    return superseded(old, as_label([answers]), task) if answers and old else old or new


def with_more_boxes(old: str, new: str) -> str:
    """New boxes replace those of the same finding only."""
    redrawn = {usual_name(box.label) for box in boxes_in(new)}
    return boxes_text([*(box for box in boxes_in(old) if usual_name(box.label) not in redrawn), *boxes_in(new)])


def _kept(old: str, findings: list[Finding], replaced: set[str]) -> Reading:
    """What gives these findings their old classes. Where it can be, that is the old text, for lists that may change."""
    first, *others = readings_in(old)
    if others or WHOLE in replaced:
        classes = {finding.name: finding.class_of(old) for finding in findings}
        return {name: ("no", "yes")[value] for name, value in classes.items() if value is not None}
    return {
        heading: answer
        for heading, answer in first.items()
        if heading == WHOLE or (usual_name(heading) not in replaced and any(at.is_named_by(heading) for at in findings))
    }
