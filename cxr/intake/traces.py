"""Finding what a withdrawn patient left in the outputs and in DVC's cache."""

import html
from dataclasses import dataclass
from pathlib import Path

from cxr.config import DataSettings
from cxr.data.description import patients_of_rows
from cxr.data.identity import comparable
from cxr.files import read_csv


@dataclass(frozen=True)
class Traces:
    patient: str
    paths: list[str]  # of their files in the study
    md5s: set[str]  # DVC's names for their files
    settings: DataSettings

    def erase(self, dvc_cache: Path, outputs: Path) -> None:
        """Their images, and every table, page and listing, old or current, that names one."""
        starts = {file: _start(file) for file in (*dvc_cache.glob("*/*"), *outputs.rglob("*")) if file.is_file()}
        # Old versions too: a row that is matched today was once listed under its own key.
        keys = {file: self._their_keys(file) for file, start in starts.items() if start.startswith(b"key_kind,")}
        rows = {form.format(key) for found in keys.values() for key in found for form in ("\n{},", "<code>{}</code>")}
        # Pages leave off the leading data/raw/.
        traces = {*(path.split("/", 2)[-1] for path in self.paths), *rows, *self.md5s}
        for file, start in starts.items():
            if file.parent.name + file.name in self.md5s or keys.get(file) or _holds(file, start, traces):
                file.unlink()

    def _their_keys(self, unmatched: Path) -> list[str]:
        rows = read_csv(unmatched)
        pairs = zip(rows["key"], patients_of_rows(rows, self.settings), strict=True)
        return [key for key, patient in pairs if comparable(patient) == comparable(self.patient)]


def _start(file: Path) -> bytes:
    with file.open("rb") as content:
        return content.read(16)


def _holds(file: Path, start: bytes, traces: set[str]) -> bool:
    if not start.startswith((b"path,", b"[{", b"<!doctype html>")):
        return False
    text = file.read_text(encoding="utf-8", errors="replace")
    text = html.unescape(text) if start.startswith(b"<") else text.replace('""', '"')
    return any(trace in text for trace in traces)
