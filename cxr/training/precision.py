"""Mixed precision, where a device gains by it."""

import torch


def precision_on(device: torch.device, setting: str) -> str:
    """Emulated bfloat16 is slower than float32, so only hardware support counts."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return ("bf16" if native else "fp32") if setting == "auto" else setting


def training_precision_on(device: torch.device, setting: str) -> str:
    """A V100 or a T4 lacks bfloat16 but is fast in float16, which serves only where the loss is scaled."""
    has_only_fp16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 7
    return "fp16" if has_only_fp16 and setting == "auto" else precision_on(device, setting)


def mixed_precision(device: torch.device, precision: str, fixed_weights: bool = False) -> torch.autocast:
    """Weights that do not change are converted only once."""
    kind = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, kind, enabled=precision != "fp32", cache_enabled=fixed_weights)
