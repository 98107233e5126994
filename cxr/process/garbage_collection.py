"""Sparing a program the garbage collector's passes over its imports, which are nearly half of its start.

`python -m cxr.process.garbage_collection MODULE ARGUMENT...` runs another program that way.
"""

import atexit
import gc
import runpy
import sys


def collect_rarely() -> None:
    """For a process that is cxr's own. A library must leave its host's collector alone."""
    gc.set_threshold(100_000, 50, 50)
    atexit.register(gc.freeze)


if __name__ == "__main__":
    collect_rarely()
    sys.argv.pop(0)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
