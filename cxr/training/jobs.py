"""Handing work to an executor, which may be this process or machines that share no disk with it."""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any, TypeVar

import torch

from cxr.networks.devices import choose_device, explaining_full_memory

Key = TypeVar("Key")
Result = TypeVar("Result")
Job = Callable[[torch.device], Result]
_ONE_AT_A_TIME = threading.Lock()  # torch's seed, and its memory, belong to the whole process


class InThisProcess(Executor):
    """Does the work as it is submitted, so that Ctrl-C and errors reach the caller at once."""

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(function(*args, **kwargs))
        return future


class Workers:
    """Each worker reads the `device` setting for itself. `at_once` bounds the jobs whose images are under way."""

    def __init__(self, executor: Executor | None = None, device: str | None = None, at_once: int = 4) -> None:
        self._executor, self._device, self.at_once = executor or InThisProcess(), device, at_once

    def start(self, job: Job[Result]) -> Future[Result]:
        return self._executor.submit(_run, job, self._device)

    def results(self, jobs: Iterable[tuple[Key, Job[Result]]]) -> Iterator[tuple[Key, Result]]:
        """As they finish."""
        running: dict[Future[Result], Key] = {}

        def finished(timeout: float | None) -> Iterator[tuple[Key, Result]]:
            for future in wait(running, timeout, FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

        for key, job in jobs:
            running[self.start(job)] = key
            yield from finished(0 if len(running) < self.at_once else None)
        while running:
            yield from finished(None)


def _run(job: Job[Result], setting: str | None) -> Result:
    device = choose_device(setting)
    remedy = "A smaller batch does not help. Free some, or try a smaller backbone or fewer sweep.heads."
    with _ONE_AT_A_TIME, explaining_full_memory(device, remedy):
        gc.collect()  # the last job's recorded graph and its network hold each other, and the GPU's memory
        return job(device)
