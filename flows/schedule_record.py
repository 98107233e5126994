"""Writing down a schedule's start, runs and end, for `cxr status` and for those who get notices."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cxr.flows.notices import check_recipients, notify

from cxr.errors import CxrError
from cxr.study import Study
from cxr.study.schedule_state import ScheduleRecord, heartbeat, read_record, write_record


@contextmanager
def recording_schedule(study: Study, cron: str, timezone: str) -> Iterator[None]:
    """For the block that serves it."""
    record = ScheduleRecord(cron=cron, timezone=timezone, next_due=_next_due(cron, timezone))
    if earlier := read_record(study):
        record.last_run, record.last_outcome = earlier.last_run, earlier.last_outcome
        if (earlier.cron, earlier.timezone) == (cron, timezone):  # a restart must not hide a missed run
            record.next_due = earlier.next_due
    write_record(study, record)
    check_recipients(study)
    try:
        with heartbeat(study):
            yield
    finally:
        notify(Study(study.root), "the schedule has stopped", "Nothing is retrained until it is started again.")


def record_run(flow: Any, flow_run: Any, state: Any) -> None:
    """Prefect calls this when a retraining has ended."""
    if flow_run.deployment_id and (record := read_record(study := Study(Path(flow_run.parameters["study_folder"])))):
        record.last_run, record.last_outcome = datetime.now(UTC), state.name
        record.next_due = _next_due(record.cron, record.timezone)
        write_record(study, record)


def _next_due(cron: str, timezone: str) -> datetime:
    from prefect.server.schemas.schedules import CronSchedule

    dates = CronSchedule(cron=cron, timezone=timezone).get_dates(n=1)
    try:
        # In a thread, because a hook may be called inside an event loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, dates).result()[0]
    except ValueError as error:
        raise CxrError(f"The schedule {cron!r} never falls due. Choose a day that its month has.") from error
