"""A study: the folder that holds one task's settings, data and outputs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from cxr.errors import CxrError, NoStudy, PassingFault
from cxr.settings import Settings
from cxr.study.params import read_settings

RAW = "data/raw"
LEAST_ROOM = 50_000_000
PRIVATE, SHARED = 0o700, 0o2770  # modes of a study's folder


class Study:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.params = self.root / "params.yaml"
        self.code_versions = self.root / "code.yaml"
        self.raw = self.root / RAW
        self.key = self.root / "data/key"
        self.outputs = self.root / "outputs"
        self.outgoing = self.raw.parent / ".outgoing"  # beside the data, which may have a disk of its own
        self.stage_outcome = self.root / ".cxr/stage-outcome"
        # No checkout changes what follows. DVC's experiments run in throwaway copies, which use the study's own.
        home, *in_copy = f"{self.root}/".split("/.dvc/tmp/exps/")
        self.home = Path(home) if in_copy and Path(home, "data/key").is_file() else self.root
        self.local = self.home / ".cxr"
        self.journal = self.local / "journal"
        self.pixel_cache = self.local / "pixels"
        self.feature_cache = self.local / "features"
        self.result_cache = self.local / "results"
        self.registry_answers = self.local / "registry-answers.json"
        self.training_log = self.root / ".cxr/training.jsonl"
        self.checkpoints = self.local / "checkpoints"
        self.model_copies = self.local / "models"
        self.earlier_studies = self.local / "earlier-studies.json"
        self.records_before = self.local / "records-before"
        self.spare_lock = self.local / "dvc.lock.before"
        self.schedule_record = self.local / "schedule.json"
        self._lock = FileLock(self.local / "lock")

    @classmethod
    def around(cls, folder: Path | None = None) -> "Study":
        folder = (folder or Path.cwd()).resolve()
        for candidate in (folder, *folder.parents):
            if (candidate / "params.yaml").is_file() and (candidate / "dvc.yaml").is_file():
                return cls(candidate)
        raise NoStudy(f"{folder} is not inside a study. Change into one, or make one: cxr init DIR --preset NAME")

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self.params)

    def read_settings_again(self) -> None:
        self.settings = read_settings(self.params)

    def require_same_settings(self) -> None:
        """Or what is recorded of a model might not be what made it."""
        if read_settings(self.params) != self.settings:
            raise CxrError("params.yaml changed during the run. Finished stages are kept. To go on with it: cxr run")

    def require_room(self, needed: int = 0) -> None:
        """Before any database finds out in the middle of a write."""
        if (free := shutil.disk_usage(self.root).free) < needed + LEAST_ROOM:
            raise PassingFault(
                f"The disk of {self.root} is full: {free / 1e6:,.0f} MB are free, and this needs "
                f"{(needed + LEAST_ROOM) / 1e6:,.0f}. Make room, then try again."
            )

    @property
    def is_own_repository(self) -> bool:
        """As `cxr init` makes it. The demo in cxr's own checkout is not, and must leave that checkout alone."""
        return (self.home / "data/key.dvc").is_file()

    @property
    def is_shared(self) -> bool:
        """With the folder's group, as `cxr share` marks it."""
        return self.home.stat().st_mode & SHARED == SHARED

    @property
    def inbox(self) -> Path | None:
        folder = self.settings.automation.inbox
        return self.root / Path(folder).expanduser() if folder else None

    @property
    def model_name(self) -> str:
        return f"cxr-{self.settings.task.name}"

    @property
    def is_busy(self) -> bool:
        try:
            # Long enough to tell a run from someone else asking this.
            with self.exclusively(wait=0.5):
                return False
        except CxrError:
            return True

    @contextmanager
    def exclusively(self, wait: float = 1) -> Iterator[None]:
        """A negative `wait` has no limit. A caller that holds the lock may take it again."""
        self.local.mkdir(exist_ok=True)
        try:
            self._lock.acquire(wait)
        except Timeout as error:
            raise CxrError("Another cxr command is changing this study. Wait for it to end, then try again.") from error
        try:
            yield
        finally:
            self._lock.release()
