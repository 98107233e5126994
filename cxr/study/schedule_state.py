"""Whether a study's schedule is still served, and whether its runs come when they are due."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from filelock import FileLock, Timeout
from pydantic import BaseModel

from cxr.errors import CxrError
from cxr.files import write_text
from cxr.study import Study

HEARTBEAT_SECONDS = 60
GRACE = timedelta(minutes=15)


class ScheduleRecord(BaseModel):
    """Its file's modification time is when the schedule was last known to be served."""

    cron: str
    timezone: str
    next_due: datetime
    last_run: datetime | None = None
    last_outcome: str | None = None


def schedule_state(study: Study) -> str | None:
    """A sentence for `cxr status`, or None if the study has no schedule."""
    if (record := read_record(study)) is None:
        return None
    last_run = f"last run {_local_time(record.last_run)} ({record.last_outcome})" if record.last_run else "no run yet"
    facts = f"'{record.cron}' {record.timezone}, {last_run}"
    if not _is_served(study):
        last_served = datetime.fromtimestamp(study.schedule_record.stat().st_mtime, UTC)
        return (
            f"STOPPED since {_local_time(last_served)}: {facts}. "
            "Start cxr schedule or the worker again, or if the stop is meant, delete .cxr/schedule.json"
        )
    # A run is recorded when it ends, and holds the study until then.
    if datetime.now(UTC) > record.next_due + GRACE and not study.is_busy:
        return f"OVERDUE since {_local_time(record.next_due)}: {facts}. See in Prefect whether it is paused or deleted"
    return f"running: {facts}, next due {_local_time(record.next_due)}"


def read_record(study: Study) -> ScheduleRecord | None:
    try:
        return ScheduleRecord.model_validate_json(study.schedule_record.read_bytes())
    except FileNotFoundError:
        return None


def write_record(study: Study, record: ScheduleRecord) -> None:
    write_text(study.schedule_record, record.model_dump_json(indent=1) + "\n")


@contextmanager
def sole_scheduler(study: Study) -> Iterator[None]:
    """Holds a lock, which the kernel frees however the process ends."""
    study.local.mkdir(exist_ok=True)
    try:
        held = _lock(study).acquire(2)
    except Timeout as error:
        raise CxrError("Another cxr schedule or a worker already serves this study. Stop it first.") from error
    with held:
        yield


@contextmanager
def heartbeat(study: Study) -> Iterator[None]:
    """So that the time of a stop is known after `kill -9` or a power cut."""
    ended = threading.Event()

    def beat() -> None:
        with suppress(OSError):
            os.utime(study.schedule_record)

    def keep_beating() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            beat()

    threading.Thread(target=keep_beating, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        beat()


def _is_served(study: Study) -> bool:
    try:
        with _lock(study).acquire(0.3):  # long enough to tell a schedule from someone else asking this
            return False
    except Timeout:
        return True


def _lock(study: Study) -> FileLock:
    return FileLock(study.local / "schedule.lock")


def _local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"
