"""Which class of one finding a label belongs to. Prose is never parsed: it waits until the user lists it."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache

from cxr.formats import BLANK
from cxr.labels.readings import WHOLE, Reading, combined, readings_in
from cxr.labels.vocabulary import (
    MAY_BE,
    NEGATION,
    NO,
    SEPARATOR,
    SYNONYMS,
    USUAL_NAME,
    YES,
    findings_in,
    is_answer,
    is_kind,
    plain,
    usual_name,
    usual_names,
)
from cxr.settings import FindingSettings, ReaderRule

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
USUAL_NEGATIVES = ["no finding", "no findings", "normal", "healthy", OTHER_FINDINGS]


class Finding:
    """`column` holds its labels in a table of images. `known` are more names of findings than cxr's own."""

    def __init__(
        self, name: str, labels: FindingSettings, column: str, known: Iterable[str], readers: ReaderRule
    ) -> None:
        self.name, self.column, self._readers = name, column, readers
        positive = [plain(label) for label in labels.positive or usual_names(name)]
        negative = [plain(label or BLANK) for label in labels.negative or [*USUAL_NEGATIVES, f"no {name}"]]
        self._names = {0: negative, 1: positive}
        self._findings = frozenset(map(plain, known))
        self._class_of_text, self._named = cache(self._of_text), cache(self._is_named_by)
        disease = {synonym for name in self._names[1] for synonym in SYNONYMS.get(name, [name])}
        parts = {usual_name(part) for part in positive_name(labels).split(" or ") if plain(part) in SYNONYMS}
        self._parts = parts if len(parts) > 1 else set()
        self._synonyms = {name for name in disease if not is_answer(name)}
        self._may_be = {kind for name in disease for kind in MAY_BE.get(name, ())}
        self._disease = re.compile("|".join(rf"\b{re.escape(name)}\b" for name in disease))

    def class_of(self, label: str, catch_all: bool = True) -> int | None:
        """1, 0, or None. A reader who says nothing of this finding has no vote."""
        votes = [self._vote(reading, catch_all) for reading in readings_in(label)]
        return combined([vote for own in votes for vote in own], self._readers)

    def class_of_answer(self, answer: str) -> int | None:
        """For a cell under this finding's heading."""
        text = plain(answer)
        return 1 if text in YES else 0 if text in NO else self._class_of_text(answer, False)

    @property
    def has_parts(self) -> bool:
        return bool(self._parts)

    def is_settled_by(self, headings: Iterable[str]) -> bool:
        """Whether answers under these headings leave nothing open. `mass or nodule` needs both."""
        own = [heading for heading in headings if self.is_named_by(heading)]
        return bool(own) and not self._parts_without(own)

    def _parts_without(self, headings: Iterable[str]) -> set[str]:
        names = set(map(usual_name, headings))
        return set() if usual_name(self.name) in names else self._parts - names

    def _vote(self, reading: Reading, catch_all: bool) -> list[int | None]:
        """One vote or none."""
        answers = [answer for heading, answer in reading.items() if self.is_named_by(heading)]
        if answers:
            votes = list(map(self.class_of_answer, answers))
            if self._parts and (rest := self._parts_without(reading)):
                whole = reading.get(WHOLE, "")
                listed = set(map(usual_name, findings_in(whole, self._findings)))
                is_complete = listed or self._class_of_text(whole, catch_all) == 0
                votes.append(int(bool(listed & rest)) if is_complete else None)
            vote = combined(votes, "any")
        else:
            answers = [reading.get(WHOLE, BLANK)]
            vote = self._class_of_text(answers[0], catch_all) if WHOLE in reading else None
        return [] if vote is None and set(answers) == {BLANK} else [vote]

    def _of_text(self, label: str, catch_all: bool) -> int | None:
        """One positive finding makes a list of findings positive."""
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
        kinds = sorted({usual_name(name) for name in spelt_out}) or ["other wording"]
        return [*kinds, ANY_OTHER_FINDING] if self.is_other_finding(label) else kinds

    def is_named_by(self, heading: str) -> bool:
        return self._named(heading)

    def _is_named_by(self, heading: str) -> bool:
        """Not by a column for just one kind of the disease, in which 0 does not mean negative."""
        text = plain(heading)
        is_one_kind = re.match("vir(al|us)|bacteria", text) and not is_kind(self.name)
        is_disease = len(heading) > 1 and (text in self._synonyms or self._class_of_text(heading, False) == 1)
        return text == plain(self.name) or (is_disease and not is_one_kind)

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


def names_of_disease(name: str, labels: FindingSettings) -> list[str]:
    """The positive labels that may stand in a list of findings, as `yes` and `1` may not."""
    return [
        label
        for label in labels.positive or usual_names(name)
        if not is_undecided(label) and (not is_answer(label) or (is_kind(label) and is_kind(name)))
    ]


def positive_name(labels: FindingSettings) -> str:
    """What a positive call says: the first label, and any other finding that it does not cover."""
    first, *others = [label for label in labels.positive or [] if not re.search(r"[*?\[]", label)] or ["positive"]
    names = [first]
    for label in others:
        covered = {synonym for name in names for synonym in SYNONYMS.get(plain(name), [plain(name)])}
        if plain(label) in SYNONYMS and not any(f" {name} " in f" {plain(label)} " for name in covered):
            names.append(label)
    return first if is_answer(first) else " or ".join(names)


def negative_name(positive: str) -> str:
    """Never `normal`: a negative call says nothing of other diseases."""
    return "negative" if is_answer(positive) and not is_kind(positive) else f"not {positive}"
