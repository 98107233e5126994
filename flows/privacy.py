"""Keeping the causes of failures out of Prefect, since they may name files and patients."""

from collections.abc import Callable
from typing import TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE

Result = TypeVar("Result")


class StepFailed(Exception):
    """Prefect records only the message. The caller of the flow takes `cause`."""

    def __init__(self, step: str, cause: Exception) -> None:
        super().__init__(f"{step} failed. Its cause may name patients, so it is only in the output of cxr.")
        self.cause = cause

    def __reduce__(self) -> tuple[type[Exception], tuple[object, ...]]:
        return Exception, self.args


def step(name: str, work: Callable[[], Result]) -> Result:
    """Runs the work as a task whose arguments, result and cause of failure Prefect never gets."""

    @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
    def discreet() -> Result:
        return _discreetly(name, work)

    return discreet()


def with_cause(run_flow: Callable[[], Result]) -> Result:
    """For the terminal, where the cause belongs."""
    try:
        return run_flow()
    except StepFailed as failure:
        raise failure.cause from None


def _discreetly(step: str, work: Callable[[], Result]) -> Result:
    try:
        return work()
    except Exception as error:
        cause = error
    # Raised outside the handler, so that the logged traceback does not chain to the cause.
    raise StepFailed(step, cause)
