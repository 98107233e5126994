"""Published backbones that were pretrained on chest radiographs, by their names on the Hugging Face Hub."""

from typing import NamedTuple


class ChestEncoder(NamedTuple):
    backbone: str  # timm's architecture, and a tag of ours
    file: str  # the one in its repository whose tensors have timm's names
    pretrained_on: str
    mean: float  # with `deviation`, how its training scaled an image from 0 to 1
    deviation: float


CHEST_ENCODERS = {
    "microsoft/rad-dino": ChestEncoder(
        "vit_base_patch14_dinov2.rad-dino",
        "backbone_compatible.safetensors",
        "MIMIC-CXR, CheXpert, NIH ChestX-ray14, PadChest and BRAX",
        mean=0.5307,
        deviation=0.2583,
    ),
    "torchxrayvision/densenet121-res224-all": ChestEncoder(
        "densenet121.torchxrayvision-all",
        "pytorch_model.bin",
        "MIMIC-CXR, CheXpert, NIH ChestX-ray14, PadChest, OpenI and RSNA's pneumonia challenge",
        mean=0.5,
        deviation=1 / 2048,
    ),
}
