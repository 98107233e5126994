"""Ending a child process when whoever started it is gone, also after `kill -9`."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

from cxr.process.memory import keep_freed_memory

_PR_SET_PDEATHSIG = 1


def end_when(is_due: Callable[[], bool]) -> None:
    """At once and without cleaning up: whatever cxr writes is whole or absent."""

    def watch() -> None:
        while not is_due():
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end_with(parent: int) -> None:
    end_when(lambda: os.getppid() != parent)


def as_helper_of(parent: int) -> None:
    """For a pool's worker, whose parent answers Ctrl-C for it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with(parent)
    keep_freed_memory()


def before_exec() -> None:
    """For a program that is not cxr's own, as `preexec_fn`."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
