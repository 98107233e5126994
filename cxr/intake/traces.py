"""Telling whether a table, a page or a ledger names a withdrawn patient."""

import csv
import html
import io
import re
from collections.abc import Callable

from cxr.data.ledger import entry
from cxr.data.redaction import Redaction
from cxr.study import RAW

TABLE, PAGE, UNKEYED_LEDGER = b"path,", b"<!doctype html>", b'{\n "format": 1,\n "rounds"'


def text_of(read: Callable[[int], bytes]) -> bytes:
    """The content of a file that could name a patient, and nothing of any other."""
    return read(-1) if read(len(UNKEYED_LEDGER)).startswith((TABLE, PAGE, UNKEYED_LEDGER)) else b""


class Traces:
    def __init__(self, redactions: list[Redaction], staying: set[str]) -> None:
        """`staying` are the paths and keys that some version keeps, since another patient's file may have one too."""
        names = {name for redaction in redactions for name in redaction.names}
        self._names = names - staying
        self._images = {
            (path, patient, sha256)
            for redaction in redactions
            for path, patient, sha256 in redaction.images[["path", "patient", "sha256"]].to_numpy()
        }

    def are_in(self, content: bytes) -> bool:
        text = content.decode(errors="replace")
        if content.startswith(UNKEYED_LEDGER):
            return any(entry(f"file:{sha256}") in text for *_, sha256 in self._images)
        if content.startswith(PAGE):
            # A caption leaves off the path's first folders.
            texts = {html.unescape(part).strip() for part in re.findall(r">([^<>]+)<", text)}
            return any(name in texts or name.removeprefix(f"{RAW}/") in texts for name in self._names)
        owned = {(path, patient) for path, patient, _ in self._images if patient}
        for row in csv.DictReader(io.StringIO(text), restval=""):
            path, patient = (row.get(column, "").removeprefix("'") for column in ("path", "patient"))
            if path in self._names or (path, patient) in owned:
                return True
        return False
