"""Telling whether an output names a withdrawn patient."""

import csv
import html
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from cxr.cohort.redaction import Redaction
from cxr.files import short_digest
from cxr.study import RAW, Study, artifacts

NAMING_PATIENTS = [artifact for artifact in artifacts.ALL if artifact.names_patients]


def artifact_like(read: Callable[[int], bytes]) -> artifacts.Artifact | None:
    """For an object in a DVC cache or remote, which has no name: an output that names patients and opens as it does."""
    opening = read(max(len(artifact.opening) for artifact in NAMING_PATIENTS))
    return next((artifact for artifact in NAMING_PATIENTS if opening.startswith(artifact.opening)), None)


def outputs_naming_patients(study: Study) -> Iterator[tuple[artifacts.Artifact, Path]]:
    """Those declared to, and whatever else under `outputs/` looks like a user's copy of one."""
    declared = {artifact.at(study): artifact for artifact in artifacts.ALL}
    for file in filter(Path.is_file, study.outputs.rglob("*")):
        with file.open("rb") as opened:
            artifact = declared.get(file) or artifact_like(opened.read) or declared.get(file.parent)
        if artifact and artifact.names_patients:
            yield artifact, file


class Traces:
    def __init__(self, redactions: list[Redaction], staying: set[str]) -> None:
        """`staying` are the paths and keys that some version keeps, since another patient's file may have one too."""
        self._names = {name for redaction in redactions for name in redaction.names} - staying
        rows = (redaction.images[["path", "patient", "sha256"]].to_numpy() for redaction in redactions)
        self._images = {(path, patient, sha256) for images in rows for path, patient, sha256 in images}

    def are_in(self, artifact: artifacts.Artifact, content: bytes) -> bool:
        text = content.decode(errors="replace")
        if artifact is artifacts.LEDGER:
            return any(short_digest(f"file:{sha256}") in text for *_, sha256 in self._images)
        if isinstance(artifact, artifacts.Page):
            # A caption leaves off the path's first folders.
            texts = {html.unescape(part).strip() for part in re.findall(r">([^<>]+)<", text)}
            return any(name in texts or name.removeprefix(f"{RAW}/") in texts for name in self._names)
        owned = {(path, patient) for path, patient, _ in self._images if patient}
        for row in csv.DictReader(io.StringIO(text), restval=""):
            path, patient = (row.get(column, "").removeprefix("'") for column in ("path", "patient"))
            if path in self._names or (path, patient) in owned:
                return True
        return False
