"""The ledger: the split of every patient and picture ever used, by keyed hashes. It is only added to."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pandas as pd

from cxr.config import SplitSettings
from cxr.data.identity import StudyKey, identities
from cxr.errors import CxrError, check_format
from cxr.files import value_digest

FORMAT = 2
SPLITS = ("train", "val", "test")
Round = dict[str, Any]  # the new members of each split, with the draw's number, its settings and the key's id


def entry(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:20]


class Ledger:
    def __init__(self, key: StudyKey, rounds: Iterable[Round] = ()) -> None:
        self._key = key
        self.rounds: list[Round] = []
        self._splits: dict[str, frozenset[str]] = defaultdict(frozenset)
        for past in sorted(rounds, key=lambda past: (past["number"], value_digest(past))):
            self._add(past)

    @property
    def disputed(self) -> list[str]:
        """Members that two copies of the study gave different splits. The audit leaves them out of both."""
        return sorted(member for member, splits in self._splits.items() if len(splits) > 1)

    def splits_of(self, images: pd.DataFrame) -> list[frozenset[str]]:
        """For each image, the splits that its patient, examination or picture was given."""
        return [
            frozenset[str]().union(*(self._splits.get(self._member(name), ()) for name in names))
            for names in identities(images)
        ]

    def record(self, images: pd.DataFrame, splits: Iterable[str], settings: SplitSettings) -> None:
        given = {
            self._member(name): split for names, split in zip(identities(images), splits, strict=True) for name in names
        }
        new = {member: split for member, split in given.items() if member not in self._splits}
        if new:
            members = {split: sorted(member for member in new if new[member] == split) for split in SPLITS}
            self._add({"number": len(self.rounds), "key": self._key.id, "settings": draw_settings(settings), **members})

    def _member(self, identity: str) -> str:
        return self._key.fingerprint(entry(identity))

    def _add(self, new: Round) -> None:
        _require_key(new, self._key)
        self.rounds.append(new)
        for split in SPLITS:
            for member in new[split]:
                self._splits[member] |= {split}


def read_rounds(content: bytes, key: StudyKey) -> tuple[list[Round], list[str]]:
    """A ledger file's rounds, and the MD5 of each file that it is or continues."""
    ledger = json.loads(content)
    check_format("The ledger", ledger["format"], FORMAT)
    rounds, files = ledger["rounds"], [hashlib.md5(content).hexdigest()]
    if ledger["format"] == 1:  # its hashes have no key, so guessing an id would reverse them
        files += [past["continues"] for past in rounds if past["continues"]]
        rounds = [
            {"number": number, "key": key.id, "settings": past["settings"]}
            | {split: sorted(map(key.fingerprint, past[split])) for split in SPLITS}
            for number, past in enumerate(rounds)
        ]
    for past in rounds:
        _require_key(past, key)
    return rounds, files


def _require_key(past: Round, key: StudyKey) -> None:
    if past["key"] != key.id:
        raise CxrError(
            "The ledger of splits was made with another key than data/key, so every patient would look new. "
            "Restore the key: dvc pull data/key.dvc"
        )


def draw_settings(settings: SplitSettings) -> dict[str, Any]:
    return settings.model_dump(exclude={"balance"})
