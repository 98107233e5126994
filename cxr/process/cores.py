"""What this machine can compute on, found without the seconds that torch takes to import."""

import ctypes
import os
from pathlib import Path


def usable_cores() -> int:
    """No more than OMP_NUM_THREADS, which is how users hold torch back too."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(limit))) if limit.isdecimal() else cores


def describe_cpu() -> str:
    return f"cpu ({usable_cores()} threads)"


def means_the_cpu(device: str | None) -> bool:
    """Whether this `train.device` surely does. Only torch can say whether a GPU that has a driver is usable."""
    if device not in (None, "auto"):
        return device == "cpu"
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return True
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return not Path("/dev/kfd").exists()  # AMD's driver
    return False
