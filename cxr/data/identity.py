"""What identifies a patient or a picture, in the open and as a keyed fingerprint."""

import hmac
import re
import secrets
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from cxr.errors import CxrError


def comparable(text: str) -> str:
    """Text without the differences that nobody means: letter case, spacing and how accents are composed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def without_padding(identifier: str) -> str:
    """Spreadsheets turn `007` into `7`."""
    return re.sub(r"^0+(?=\d+(@|$))", "", comparable(identifier))


def patient_identity(patient: str) -> str:
    """`007` and `7` count as one patient: keeping two people in one split is harmless, and parting one is a leak."""
    return f"patient:{without_padding(patient)}"


def identities(images: pd.DataFrame) -> list[list[str]]:
    """For each image, every name under which it or its patient could turn up again."""
    return [
        [
            name
            for name in (patient_identity(patient), f"exam:{exam}", f"picture:{picture}", f"file:{sha256}")
            if name.partition(":")[2]
        ]
        for patient, exam, picture, sha256 in images[["patient", "exam", "picture", "sha256"]].to_numpy()
    ]


class StudyKey:
    """Patient ids are easy to guess, so only fingerprints made with this secret may leave the study."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise CxrError("The study's key, data/key, is missing. Fetch it: dvc pull")
        self._secret = path.read_bytes()
        self.id = self.fingerprint("the id of this key")

    @staticmethod
    def draw(path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="ascii") as file:
            file.write(secrets.token_hex(32))

    def require_maker_of(self, version: int, key_id: str) -> None:
        if key_id != self.id:
            raise CxrError(
                f"Version {version} was made with another key than data/key, so nobody can tell which patients "
                "it has seen. Restore the key: dvc pull"
            )

    def fingerprint(self, text: str) -> str:
        return hmac.digest(self._secret, text.encode(), "sha256").hex()[:20]

    def fingerprints(self, images: pd.DataFrame) -> list[str]:
        return sorted({self.fingerprint(name) for names in identities(images) for name in names})

    def recognises(self, images: pd.DataFrame, fingerprints: Iterable[str]) -> pd.Series:
        """Which images, or their patients, are among these fingerprints."""
        known = set(fingerprints)
        found = [any(self.fingerprint(name) in known for name in names) for names in identities(images)]
        return pd.Series(found, index=images.index, dtype=bool)
