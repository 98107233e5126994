"""Keeping the causes of failures out of Prefect, since they may name files and patients."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Completed

from cxr.errors import PassingFault
from cxr.process.progress import logger

Result = TypeVar("Result")
NOT_PROMOTED = "NotPromoted"  # shown in grey, since green would read as a promotion


class StepFailed(Exception):
    """Prefect records only the message. The caller of the flow takes `cause`."""

    def __init__(self, step: str, cause: Exception) -> None:
        super().__init__(f"{step} failed. Its cause may name patients, so it is only in the output of cxr.")
        self.cause = cause

    def __reduce__(self) -> tuple[type[Exception], tuple[object, ...]]:
        return Exception, self.args


def step(
    name: str, work: Callable[[], Result], delays: Sequence[int] = (), state: Callable[[Result], str] | None = None
) -> Result:
    """Runs the work as a task whose arguments, result and cause of failure Prefect never gets.

    A passing fault is tried again after each of the `delays`, in seconds. `state` names how it ended, from its result.
    """
    results: list[Result] = []

    @task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        log_prints=False,
        retries=len(delays),
        retry_delay_seconds=[*map(float, delays)] or None,
        retry_condition_fn=_may_pass,
    )
    def discreet() -> Any:
        try:
            results.append(work())
            ended = state(results[-1]) if state else "Completed"
            return (Cancelled if ended == NOT_PROMOTED else Completed)(name=ended)
        except Exception as error:
            cause = error
        # Raised outside the handler, so that the logged traceback does not chain to the cause.
        raise StepFailed(name, cause)

    discreet()
    return results[-1]


def _may_pass(task: Any, run: Any, state: Any) -> bool:
    cause = getattr(state.data, "cause", None)
    if may_pass := isinstance(cause, PassingFault | OSError):
        logger.warning(f"{task.name} will be tried again: {cause}")
    return may_pass


def with_cause(run_flow: Callable[[], Result]) -> Result:
    """For the terminal, where the cause belongs."""
    try:
        return run_flow()
    except StepFailed as failure:
        raise failure.cause from None
