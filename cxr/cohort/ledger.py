"""The ledger: the split of every patient and picture ever used, by keyed hashes. It is only added to."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pandas as pd

from cxr import formats
from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.patients import identities
from cxr.errors import CxrError
from cxr.files import short_digest, value_digest
from cxr.settings import SplitSettings

SPLITS = ("train", "val", "test")
Round = dict[str, Any]  # the new members of each split, with the draw's number, its settings and the key's id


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
        return self._key.fingerprint(short_digest(identity))

    def _add(self, new: Round) -> None:
        _require_key(new, self._key)
        self.rounds.append(new)
        for split in SPLITS:
            for member in new[split]:
                self._splits[member] |= {split}


def read_rounds(content: bytes, key: StudyKey) -> tuple[list[Round], list[str]]:
    """A ledger file's rounds, and the MD5 of each file that it is or continues."""
    rounds, earlier = formats.current_ledger(json.loads(content), key.id, key.fingerprint)
    for past in rounds:
        _require_key(past, key)
    return rounds, [hashlib.md5(content).hexdigest(), *earlier]


def _require_key(past: Round, key: StudyKey) -> None:
    if past["key"] != key.id:
        raise CxrError(
            "The ledger of splits was made with another key than data/key, so every patient would look new. "
            "Restore the key: dvc pull data/key.dvc"
        )


def draw_settings(settings: SplitSettings) -> dict[str, Any]:
    return settings.model_dump(exclude={"balance", "folds"})
