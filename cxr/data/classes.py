"""Which class a label belongs to."""

import re
from fnmatch import fnmatchcase

from cxr.config import TaskSettings
from cxr.data.identity import comparable

_UNDECIDED = re.compile(
    r"^(|-|-1|n/?a|nan|null|none|tbd|to ?do)$|\?"
    r"|\b(unknown|uncertain|unsure|unclear|unlabell?ed|unread|not read|pending"
    r"|indeterminate|equivocal|inconclusive|possibl[ey]|probabl[ey]|suspect(ed)?|rule out)\b"
)
_FINDING_SEPARATOR = re.compile(r"[|,;/+]")
_CATCH_ALL = "*"


def _plain(label: str) -> str:
    """`Lung_Opacity` is `lung opacity`, `COVID 19` is `covid-19`, and `1.0` is `1`."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", re.sub(r"^(-?\d+)[.,]0+$", r"\1", comparable(label)))


class Classes:
    def __init__(self, task: TaskSettings) -> None:
        self._patterns = {
            1: [_plain(name) for name in task.positive],
            0: [_plain(name) for name in task.negative],
        }

    def of(self, label: str, catch_all: bool = True) -> int | None:
        """1, 0, or None for a label that is undecided, in neither class or in both.

        A label may list several findings, as in `COVID-19, ARDS`; one positive finding makes it positive.
        """
        whole = _plain(label)
        if whole in self._patterns[1]:
            return 1
        if is_undecided(label):
            return None
        if whole in self._patterns[0]:
            return 0
        findings = [self._matching(finding.strip()) for finding in _FINDING_SEPARATOR.split(whole)]
        if {1} in findings:
            return 1
        if {0, 1} in findings:
            return None
        if {0} in findings:
            return 0
        in_whole = self._matching(whole)
        if in_whole:
            return in_whole.pop() if len(in_whole) == 1 else None
        return next((value for value, names in self._patterns.items() if catch_all and _CATCH_ALL in names), None)

    def _matching(self, finding: str) -> set[int]:
        """A name that is spelt out wins over a glob, so that `non-covid` can stand beside `*covid*`."""
        exact = {value for value, names in self._patterns.items() if finding in names}
        negated = re.search(r"\b(no|non|not|without|negative)\b", finding)
        return exact or {
            value
            for value, names in self._patterns.items()
            if any(name != _CATCH_ALL and fnmatchcase(finding, name) for name in names) and not (value and negated)
        }


def is_undecided(label: str) -> bool:
    return bool(_UNDECIDED.search(_plain(label)))
