"""Published backbones that were pretrained on chest radiographs, by their names on the Hugging Face Hub."""

from typing import NamedTuple


class ChestEncoder(NamedTuple):
    backbone: str  # timm's architecture, and a tag of ours
    file: str  # the one in its repository whose tensors have timm's names
    pretrained_on: str


CHEST_ENCODERS = {
    "microsoft/rad-dino": ChestEncoder(
        "vit_base_patch14_dinov2.rad-dino",
        "backbone_compatible.safetensors",
        "MIMIC-CXR, CheXpert, NIH ChestX-ray14, PadChest and BRAX",
    ),
}
