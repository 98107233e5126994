"""Whether a picture is refused, and why."""

import torch
from torch import Tensor

from cxr.guard.network import FAMILIAR, Guard
from cxr.guard.refusals import INVERTED, LATERAL, PASSED, TURNED, UNFAMILIAR
from cxr.imaging.lateral import looks_lateral


def refusal_codes(guard: Guard | None, pixels: Tensor, refuses_laterals: bool = False) -> Tensor:
    """Each picture's position in REFUSALS. A turned or inverted frontal may look lateral, so that is said first."""
    codes = torch.zeros_like(pixels[:, 0, 0], dtype=torch.int64)
    if guard:
        poses = guard.familiarity(pixels)
        reasons = torch.where(poses[:, 2:].amax(1) >= FAMILIAR, TURNED, UNFAMILIAR)
        codes = torch.where(poses[:, 0] >= guard.floor, PASSED, torch.where(poses[:, 1] >= FAMILIAR, INVERTED, reasons))
    if refuses_laterals:
        return torch.where(looks_lateral(pixels, torch) & (codes != INVERTED) & (codes != TURNED), LATERAL, codes)
    return codes
