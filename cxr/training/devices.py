"""Which device trains, and in which precision."""

import torch

from cxr.errors import CxrError


def choose_device(setting: str | None) -> torch.device:
    if setting in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(str(setting))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise CxrError(
            f"train.device is {setting!r}, but PyTorch sees {torch.cuda.device_count()} CUDA devices. "
            "Check the driver, or set train.device to auto in params.yaml, which retrains nothing."
        )
    return device


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)"


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so only hardware support counts."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())
