"""Finding what a withdrawn patient left in the outputs and in DVC's cache."""

import html
from dataclasses import dataclass
from pathlib import Path

from cxr.data.identity import comparable
from cxr.files import read_csv


@dataclass(frozen=True)
class Traces:
    patient: str
    paths: list[str]  # of their files in the study
    row_keys: list[str]  # of their table rows that matched no image
    md5s: set[str]  # DVC's names for their files

    def erase(self, dvc_cache: Path, outputs: Path) -> None:
        """Their images, and every table, page and listing, old or current, that names one."""
        for file in (*dvc_cache.glob("*/*"), *outputs.rglob("*")):
            if file.is_file() and (file.parent.name + file.name in self.md5s or self._named_in(file)):
                file.unlink()

    def _named_in(self, file: Path) -> bool:
        with file.open("rb") as content:
            start = content.read(16)
        if start.startswith(b"key_kind,"):
            unmatched = read_csv(file)
            is_stated = comparable(self.patient) in map(comparable, unmatched["patient"])
            return is_stated or bool(unmatched["key"].isin(self.row_keys).any())
        if not start.startswith((b"path,", b"[{", b"<!doctype html>")):
            return False
        text = file.read_text(encoding="utf-8", errors="replace")
        text = html.unescape(text) if start.startswith(b"<") else text.replace('""', '"')
        # Pages leave off the leading data/raw/.
        names = [path.split("/", 2)[-1] for path in self.paths]
        rows = [form.format(key) for key in self.row_keys for form in ("\n{},", "<code>{}</code>")]
        return any(trace in text for trace in (*names, *rows, *self.md5s))
