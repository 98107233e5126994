"""Which device runs a network, and how it says that it is full."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cxr.errors import CxrError, PassingFault
from cxr.process.progress import logger

# Only torch's own allocator raises OutOfMemoryError. The driver, cuDNN and cuBLAS raise a plain RuntimeError.
_NO_MEMORY = re.compile(r"CUDA (driver )?error: out of memory|CU(DNN|BLAS)_STATUS_\w*ALLOC(ATION)?_FAILED")


def choose_device(setting: str | None) -> torch.device:
    if setting in (None, "auto"):
        faults = [_why_unusable(index) for index in range(torch.cuda.device_count() * torch.cuda.is_available())]
        if "" in faults:
            return torch.device("cuda", faults.index("")) if faults[0] else torch.device("cuda")
        if faults:
            logger.warning(f"the CPU is used. {faults[0]}")
        return torch.device("cpu")
    device = torch.device(str(setting))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise CxrError(
            f"train.device is {setting!r}, but PyTorch sees {torch.cuda.device_count()} CUDA devices. "
            "Check the driver, or set train.device to auto in params.yaml, which retrains nothing."
        )
    if device.type == "cuda" and (fault := _why_unusable(device.index or 0)):
        raise CxrError(fault)
    return device


def usable_gpus() -> list[str]:
    """Each as CUDA_VISIBLE_DEVICES would name it."""
    count = torch.cuda.device_count() * torch.cuda.is_available()
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    return [names[index] for index in range(count) if not _why_unusable(index)]


def free_gpu_memory() -> float:
    """Of the current one. It is 0 if another program has taken it."""
    try:
        return float(torch.cuda.mem_get_info()[0]) if torch.cuda.is_available() else 0
    except RuntimeError:
        return 0


def _why_unusable(index: int) -> str:
    built_for = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability(index)
    if 10 * major + minor >= min(built_for, default=0):
        return ""
    return (
        f"This build of PyTorch has no kernels for the {torch.cuda.get_device_name(index)}. "
        "To use that GPU, install a build for an older CUDA, such as 12.6, from pytorch.org."
    )


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)"


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def explaining_full_memory(device: torch.device, remedy: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise PassingFault(f"{describe(device)} ran out of memory. {remedy}") from error
