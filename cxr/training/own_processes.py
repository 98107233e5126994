"""Worker processes on this host, each with an environment of its own, such as one GPU."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from cxr.errors import PassingFault
from cxr.process.end_with_parent import as_helper_of
from cxr.process.progress import show_progress
from cxr.training.batches import LabelledImages, NamedImages

Result = TypeVar("Result")


@contextmanager
def own_processes(environments: list[dict[str, str]], room: Callable[[], float] = float) -> Iterator[Executor]:
    """Each is asked for its `room`, and gets work only with at least half as much as the best.

    Work that is still running when the block ends is stopped.
    """
    options = {"initializer": _start, "initargs": (os.getpid(),)}
    options["job_reducers"] = dict.fromkeys([LabelledImages, NamedImages], _by_file)
    processes = [ProcessPoolExecutor(1, env=environment, **options) for environment in environments]
    executor = _FirstFree(len(processes))
    try:
        rooms = (
            [answer.result() for answer in [process.submit(room) for process in processes]] if processes[1:] else [0]
        )
        for process in (process for process, own in zip(processes, rooms, strict=True) if own >= max(rooms) / 2):
            executor.free.put(process)
        yield executor
    except BrokenExecutor as error:
        raise PassingFault("A training process was killed, perhaps for want of memory. To go on: cxr run") from error
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        for process in processes:
            process.shutdown(kill_workers=True)


class _FirstFree(ThreadPoolExecutor):
    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.free = SimpleQueue[Executor]()

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        def run() -> Result:
            process = self.free.get()
            try:
                return process.submit(function, *args, **kwargs).result()
            finally:
                self.free.put(process)

        return super().submit(run)


def _start(parent: int) -> None:
    as_helper_of(parent)
    show_progress()


def _by_file(images: LabelledImages) -> tuple[Any, ...]:
    """The pixel store is mapped again, and not copied."""
    if not isinstance(images.pixels, np.memmap):
        return images.__reduce__()
    return _mapped, (images.pixels.filename, images.pixels.shape, images.rows, images.targets)


def _mapped(file: str, shape: tuple[int, ...], *rest: Any) -> LabelledImages:
    return LabelledImages(np.memmap(file, np.uint8, "r", shape=shape), *rest)
