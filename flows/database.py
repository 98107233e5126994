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
                with suppress(OSError, sqlite3.Error), replacing(self.file) as draft:
                    shutil.copyfile(self._empty, draft)
                    _require_sound(draft)
                    self._mark.touch()

    @property
    def is_migrated(self) -> bool:
        return self._mark.exists() and self.file.exists()

    def note_migrated(self) -> None:
        """Once the server answers, and before any flow has run."""
        was_migrated_here = self._is_new and not self.is_migrated
        for other in set(self._mark.parent.glob("migrated-*")) - {self._mark}:
            other.unlink(missing_ok=True)
        self._mark.touch()
        if was_migrated_here:
            with (
                suppress(OSError, sqlite3.Error),
                FileLock(self._empty.with_suffix(".lock")),
                replacing(self._empty) as draft,
                closing(sqlite3.connect(self.file)) as database,
            ):
                database.execute("VACUUM INTO ?", [str(draft)])


def _require_sound(file: Path) -> None:
    with closing(sqlite3.connect(file)) as database:
        database.execute("SELECT * FROM alembic_version")
        if database.execute("PRAGMA quick_check").fetchone() != ("ok",):
            raise sqlite3.DatabaseError
