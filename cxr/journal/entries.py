"""The study's journal: facts that no checkout may take back, such as splits, withdrawals and decisions.

An entry is a file that is named after its content, outside whatever git and DVC version. It is also the message of a
git tag on the study's first commit, by which clones get it. Entries are only added, so journals never conflict.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, Literal

from filelock import FileLock

from cxr import formats
from cxr.errors import CxrError
from cxr.files import write_text
from cxr.services import git
from cxr.study import Study

TAGS = "cxr-journal/"
Kind = Literal[
    "splits", "ledgers", "withdrawals", "erased", "replaced", "decisions", "looks", "trials", "labels", "reasons"
]
_NEVER_IN_GIT = "reasons"  # people type these. The others are numbers and keyed hashes


class Journal:
    def __init__(self, study: Study) -> None:
        self._study, self._folder = study, study.journal
        self.exchange()

    def entries(self, kind: Kind) -> list[str]:
        return sorted(path.name for path in self._folder.glob(f"{kind}-*"))

    def all_entries(self) -> list[str]:
        return sorted(path.name for path in self._folder.glob("[!.]*"))

    def facts(self, kind: Kind) -> list[Any]:
        """Each once, in an order that does not depend on who learnt them first."""
        found = []
        for name in self.entries(kind):
            text = (self._folder / name).read_text(encoding="utf-8")
            if name != _name(kind, text):
                raise CxrError(f"{self._folder / name} is damaged. Delete it, and cxr takes it from git again.")
            entry = json.loads(text)
            formats.require_known("The journal", entry["format"], formats.JOURNAL)
            found += entry["facts"]
        return [fact for _, fact in sorted(_by_text(found).items())]

    def add(self, kind: Kind, facts: Iterable[Any]) -> None:
        given = _by_text(facts)
        if new := sorted(given.keys() - _by_text(self.facts(kind))) if given else []:
            text = json.dumps({"format": formats.JOURNAL, "facts": [given[fact] for fact in new]}, sort_keys=True)
            self._write(_name(kind, text), text)
            self.exchange()

    def exchange(self) -> None:
        """Gives the folder what only git has, and git what only the folder has."""
        home = self._study.home
        if not (self._study.is_own_repository and (home / ".git").exists()):
            return
        tagged = {tag.removeprefix(TAGS) for tag in git.tags(home, TAGS)}
        filed = set(self.all_entries())
        for name in tagged - filed:
            self._write(name, git.tag_message(home, TAGS + name))
        for name in filed - tagged:
            if not name.startswith(_NEVER_IN_GIT):
                git.tag_first_commit(home, TAGS + name, (self._folder / name).read_text(encoding="utf-8"))

    def _write(self, name: str, text: str) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock"):
            write_text(self._folder / name, text)


def _by_text(facts: Iterable[Any]) -> dict[str, Any]:
    return {json.dumps(fact, sort_keys=True): fact for fact in facts}


def _name(kind: str, text: str) -> str:
    return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
