"""The ledger: the split of every patient and picture ever used. It is only added to."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from cxr.config import SplitSettings
from cxr.data.identity import identities
from cxr.errors import CxrError, check_format
from cxr.files import file_digest, read_json, write_json

FORMAT = 1
SPLITS = ("train", "val", "test")


def entry(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:20]


class Ledger:
    def __init__(self, path: Path, locked_md5: str | None) -> None:
        """`locked_md5` is the ledger that `dvc.lock` names, which this one must be or continue."""
        self._path = path
        self._md5 = file_digest(path, "md5") if path.is_file() else None
        try:
            content: dict[str, Any] = read_json(path) if self._md5 else {"format": FORMAT, "rounds": []}
        except ValueError as error:
            raise CxrError(f"The ledger is damaged. Restore it: dvc checkout --force outputs/{path.name}") from error
        check_format("The ledger", content["format"], FORMAT)
        self.rounds: list[dict[str, Any]] = content["rounds"]
        if locked_md5 and locked_md5 not in (self._md5, *(past["continues"] for past in self.rounds)):
            raise CxrError(
                f"dvc.lock names a ledger of splits that is not the one at outputs/{path.name}. "
                "Splitting without it would move patients between training and test. Fetch it: dvc pull"
            )
        self._splits = {member: split for past in self.rounds for split in SPLITS for member in past[split]}

    def splits_of(self, images: pd.DataFrame) -> list[frozenset[str]]:
        """For each image, the splits that its patient, examination or picture was given."""
        return [
            frozenset(split for name in names if (split := self._splits.get(entry(name))))
            for names in identities(images)
        ]

    def record(self, images: pd.DataFrame, splits: Iterable[str], settings: SplitSettings) -> None:
        new = {
            entry(name): split
            for names, split in zip(identities(images), splits, strict=True)
            for name in names
            if entry(name) not in self._splits
        }
        if not new:
            return
        members = {split: sorted(member for member in new if new[member] == split) for split in SPLITS}
        self.rounds.append({"continues": self._md5, "settings": draw_settings(settings), **members})
        self._splits |= new
        write_json(self._path, {"format": FORMAT, "rounds": self.rounds})
        self._md5 = file_digest(self._path, "md5")


def draw_settings(settings: SplitSettings) -> dict[str, Any]:
    return settings.model_dump(exclude={"balance"})
