"""Whether a picture is refused, and why."""

import torch
from torch import Tensor

from cxr.formats import STORED_SIDE
from cxr.guard.network import FAMILIAR, Guard
from cxr.imaging.lateral import looks_lateral
from cxr.imaging.suitability import LOOKS_LATERAL
from cxr.networks.preprocessing import Resize

REFUSALS = [
    "",
    "it looks like an inverted radiograph",
    "it looks like a radiograph that is sideways or upside down",
    "it is unlike the radiographs that the model was trained on",
    LOOKS_LATERAL,
]
PASSED, INVERTED, TURNED, UNFAMILIAR, LATERAL = range(len(REFUSALS))


class Shrink(Resize):
    """From a model's stored pixels to those that the guard and the rule for laterals know."""

    def __init__(self, stored_side: int) -> None:
        super().__init__(stored_side, STORED_SIDE)

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.float()).round()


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
