"""The database of a study's own Prefect server. Migrating a new one takes seconds, so the user's cache keeps one."""

import shutil
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from cxr.files import replacing


class PrefectDatabase:
    def __init__(self, home: Path) -> None:
        self.file, self._mark = home / "prefect.db", home / f"migrated-{version('prefect')}"
        self._empty = user_cache_path("cxr") / f"prefect-{version('prefect')}.db"
        with FileLock(home / "lock"):
            self._is_new = not self.file.exists()
            if self._is_new:
                for left in (self._mark, *home.glob("prefect.db-*")):
                    left.unlink(missing_ok=True)
                with suppress(OSError), replacing(self.file) as draft:
                    shutil.copyfile(self._empty, draft)
                    self._mark.touch()

    @property
    def is_migrated(self) -> bool:
        return self._mark.exists() and self.file.exists()

    def note_migrated(self) -> None:
        """Once the server answers, and before any flow has run."""
        for other in set(self._mark.parent.glob("migrated-*")) - {self._mark}:
            other.unlink(missing_ok=True)
        self._mark.touch()
        if self._is_new and not self._empty.exists():
            with (
                suppress(OSError, sqlite3.Error),
                FileLock(self._empty.with_suffix(".lock")),
                replacing(self._empty) as draft,
                closing(sqlite3.connect(self.file)) as database,
            ):
                database.execute("VACUUM INTO ?", [str(draft)])
