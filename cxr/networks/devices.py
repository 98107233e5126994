"""Which device runs a network."""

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
