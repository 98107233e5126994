"""Which class of one finding a label belongs to. Prose is never parsed: it waits until the user lists it."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from cxr.formats import BLANK
from cxr.labels.vocabulary import MAY_BE, NEGATION, SEPARATOR, SYNONYMS, USUAL_NAME, findings_in, is_answer, plain
from cxr.settings import FindingSettings

_UNDECIDED = re.compile(
    r"^(\W*|\(blank\)|-1|n\.?/?a\.?|nan|null|none|tbd|to ?do|#.*)$|\?"
    r"|\b(unknown|uncertain|unsure|unclear|unlabell?ed|unread|pending|indeterminate|equivocal|inconclusive"
    r"|not (read|reported|done|available)|non ?diagnostic|possibl[ey]|probabl[ey]|suspect(ed)?|rule out|r/o)\b"
)
_DENIAL = re.compile(r"^(no|non|not|without|negative for) ")
_CATCH_ALL = "*"
OTHER_FINDINGS = "other findings"  # in a list of labels
ANY_OTHER_FINDING = "any other finding"  # a subgroup
_IN_DOUBT = frozenset({0, 1})


class Finding:
    def __init__(self, labels: FindingSettings, other_findings: Iterable[str] = ()) -> None:
        self.name = positive_name(labels)
        self._names = {
            value: [plain(name or BLANK) for name in names]
            for value, names in enumerate((labels.negative, labels.positive))
        }
        own = [name for name in self._names[1] if not is_answer(name) and not is_undecided(name)]
        self._findings = frozenset([*own, *map(plain, other_findings)])
        disease = {synonym for name in self._names[1] for synonym in SYNONYMS.get(name, [name])}
        self._may_be = {kind for name in disease for kind in MAY_BE.get(name, ())}
        self._disease = re.compile("|".join(rf"\b{re.escape(name)}\b" for name in disease))

    def class_of(self, label: str, catch_all: bool = True) -> int | None:
        """1, 0, or None. One positive finding makes a list of findings positive."""
        whole = plain(label)
        found = self._listed(whole)
        if not found and is_undecided(label):
            return None
        if not found:
            matches = [self._matching(name) for name in findings_in(label, self._findings) or [whole]]
            found = frozenset({1}) if {1} in matches else frozenset[int]().union(*matches)
        if found:
            return None if found == _IN_DOUBT else min(found)
        covering = [OTHER_FINDINGS, _CATCH_ALL] if self.is_other_finding(label) else [_CATCH_ALL]
        return next((value for name in covering for value in self._listed(name) if catch_all), None)

    def is_other_finding(self, label: str) -> bool:
        """Whether it names findings, none of which may be this one."""
        names = findings_in(label, self._findings)
        doubtful = (USUAL_NAME.get(name) in self._may_be or 1 in self._matching(name) for name in names)
        return bool(names) and not any(doubtful)

    def kinds_of(self, label: str) -> list[str]:
        """For subgroups, which reach MLflow. So a label's text is given only if cxr or params.yaml spells it out."""
        names = findings_in(label, self._findings) or [plain(label)]
        spelt_out = (name for name in names if name in SYNONYMS or name in self._findings or self._listed(name))
        kinds = sorted({USUAL_NAME.get(name, name) for name in spelt_out}) or ["other wording"]
        return [*kinds, ANY_OTHER_FINDING] if self.is_other_finding(label) else kinds

    def is_named_by(self, heading: str) -> bool:
        """Not by a column for just one kind of the disease, in which 0 does not mean negative."""
        is_one_kind = re.match("vir(al|us)|bacteria", plain(heading)) and plain(heading) != self._names[1][0]
        return len(heading) > 1 and not is_one_kind and self.class_of(heading, catch_all=False) == 1

    def is_list(self, label: str) -> bool:
        """Whether it names findings and nothing else."""
        return bool(findings_in(label, self._findings))

    def _listed(self, text: str) -> frozenset[int]:
        return frozenset(value for value, names in self._names.items() if text in names)

    def _matching(self, text: str) -> frozenset[int]:
        """A name that is spelt out wins over a glob, so that `non-covid` can stand beside `*covid*`."""
        if listed := self._listed(text):
            return listed
        by_glob = frozenset(
            value
            for value, names in self._names.items()
            if any(name != _CATCH_ALL and fnmatchcase(text, name) for name in names)
        )
        if _DENIAL.match(text) and len(findings_in(_DENIAL.sub("", text), self._findings)) == 1:
            return by_glob - {1}
        if 1 in by_glob:
            return _IN_DOUBT if SEPARATOR.search(text) or NEGATION.search(text) else by_glob
        return _IN_DOUBT if self._disease.search(text) else by_glob


def is_undecided(label: str) -> bool:
    return bool(_UNDECIDED.search(plain(label)))


def positive_name(labels: FindingSettings) -> str:
    """What a positive call says: the first label, and any other finding that it does not cover."""
    first, *others = [label for label in labels.positive if label and not re.search(r"[*?\[]", label)] or ["positive"]
    names = [first]
    for label in others:
        covered = {synonym for name in names for synonym in SYNONYMS.get(plain(name), [plain(name)])}
        if plain(label) in SYNONYMS and not any(f" {name} " in f" {plain(label)} " for name in covered):
            names.append(label)
    return first if is_answer(first) else " or ".join(names)


def negative_name(positive: str) -> str:
    """Never `normal`: a negative call says nothing of other diseases."""
    return "negative" if is_answer(positive) else f"not {positive}"
