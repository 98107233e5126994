"""Which class a label belongs to."""

import re
from fnmatch import fnmatchcase

from cxr.config import TaskSettings
from cxr.data.identity import comparable

_UNDECIDED = re.compile(
    r"^(\W*|-1|n\.?/?a\.?|nan|null|none|tbd|to ?do|#.*)$|\?"
    r"|\b(unknown|uncertain|unsure|unclear|unlabell?ed|unread|pending|indeterminate|equivocal|inconclusive"
    r"|not (read|reported|done|available)|non ?diagnostic|possibl[ey]|probabl[ey]|suspect(ed)?|rule out|r/o)\b"
)
_FINDING_SEPARATOR = re.compile(r"[|,;/+]")
_NEGATION = r"\b(no|non|not|without|negative|absent|excluded|resolved|ruled out)\b"
_ALL_CLEAR = {"normal", "healthy", "no finding", "negative", "no", "absent", "excluded", "ruled out"}
_CATCH_ALL = "*"
_IN_DOUBT = frozenset({0, 1})


def _plain(label: str) -> str:
    """`Lung_Opacity` is `lung opacity`, `COVID 19` is `covid-19`, and `1.0` is `1`."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", re.sub(r"^(-?\d+)[.,]0+$", r"\1", comparable(label)))


class Classes:
    def __init__(self, task: TaskSettings) -> None:
        self._names = {1: [_plain(name) for name in task.positive], 0: [_plain(name) for name in task.negative]}

    def of(self, label: str, catch_all: bool = True) -> int | None:
        """1, 0, or None for a label that is undecided, in neither class or in both.

        A label may list several findings, as in `COVID-19, ARDS`; one positive finding makes it positive.
        """
        whole = _plain(label)
        if whole in self._names[1]:
            return 1
        if is_undecided(label):
            return None
        if whole in self._names[0]:
            return 0
        findings = [finding.strip() for finding in _FINDING_SEPARATOR.split(whole)]
        matches = [self._matching(finding) for finding in findings]
        if {1} in matches:
            return None if _ALL_CLEAR.intersection(findings) else 1
        found = frozenset[int]().union(*matches) or self._matching(whole)
        if found:
            return None if found == _IN_DOUBT else min(found)
        return next((value for value, names in self._names.items() if catch_all and _CATCH_ALL in names), None)

    def _matching(self, finding: str) -> frozenset[int]:
        """A name that is spelt out wins over a glob, so that `non-covid` can stand beside `*covid*`."""
        if exact := frozenset(value for value, names in self._names.items() if finding in names):
            return exact
        by_glob = frozenset(
            value
            for value, names in self._names.items()
            if any(name != _CATCH_ALL and fnmatchcase(finding, name) for name in names)
        )
        if re.match(r"(no|non|not|without|negative for)\b", finding):
            return by_glob - {1}
        # Free text is not parsed: a finding that speaks of the disease and is not plainly positive has no class.
        if 1 in by_glob:
            return _IN_DOUBT if re.search(_NEGATION, finding) else by_glob
        speaks_of_it = any(re.search(rf"\b{re.escape(name)}\b", finding) for name in self._names[1])
        return _IN_DOUBT if speaks_of_it else by_glob


def is_undecided(label: str) -> bool:
    return bool(_UNDECIDED.search(_plain(label)))
