"""What cxr is measured against: the script that a competent user writes, and MONAI's fast recipe."""

import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode, v2

from cxr.models import build
from cxr.training.augmentation import STRENGTHS

LIMITS = STRENGTHS["strong"]
CORES = len(os.sched_getaffinity(0))


def published_network(name: str) -> nn.Sequential:
    """The layers in their published order, on three channels."""
    network = build(name)
    layers = list(network.features)
    for position in range(len(layers) - 1):
        if isinstance(layers[position], nn.MaxPool2d) and isinstance(layers[position - 1], nn.Conv2d):
            layers[position], layers[position + 1] = layers[position + 1], layers[position]
    return nn.Sequential(*layers, *network.head)


def _standardised(image: Tensor) -> Tensor:
    return (image - image.mean()) / (image.std() + 1e-6)


def _with_gamma(image: Tensor) -> Tensor:
    return image ** (LIMITS.gamma ** (2 * torch.rand(1).item() - 1))


def folder_loader(folder: Path, side: int, batch_size: int, augmented: bool) -> DataLoader:
    zoom = (1 / LIMITS.zoom_out, LIMITS.zoom_in)
    changes = [
        v2.RandomAffine(LIMITS.degrees, (LIMITS.shift,) * 2, zoom, interpolation=InterpolationMode.BILINEAR),
        _with_gamma,
        v2.RandomApply([v2.GaussianBlur(7, (0.1, LIMITS.blur_sigma))], 2 / 3),
        v2.RandomApply([v2.GaussianNoise(sigma=LIMITS.noise / 2)], 1 / 2),
    ]
    steps = [v2.Resize((side, side)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    images = ImageFolder(folder, v2.Compose([*steps, *(changes if augmented else []), _standardised]))
    return DataLoader(
        images,
        batch_size,
        shuffle=True,
        num_workers=CORES,
        persistent_workers=True,
        pin_memory=torch.cuda.is_available(),
    )


def monai_loader(folder: Path, side: int, batch_size: int, device: torch.device) -> Iterable[list[Tensor]]:
    """As its fast-training guide has it: cached, on the device, without metadata, fed by a thread."""
    from monai import transforms
    from monai.data import CacheDataset, ThreadDataLoader, set_track_meta

    key = "image"
    steps = [
        transforms.LoadImaged(key, ensure_channel_first=True, reverse_indexing=False),
        transforms.Resized(key, (side, side)),
        transforms.ScaleIntensityd(key),
        transforms.EnsureTyped(key, device=device, track_meta=False),
        transforms.RandAffined(
            key,
            (side, side),
            prob=1,
            rotate_range=math.radians(LIMITS.degrees),
            translate_range=(LIMITS.shift * side,) * 2,
            scale_range=[(1 / LIMITS.zoom_in - 1, LIMITS.zoom_out - 1)] * 2,
            padding_mode="border",
            cache_grid=True,
            device=device,
        ),
        transforms.RandAdjustContrastd(key, 1, (1 / LIMITS.gamma, LIMITS.gamma)),
        transforms.RandGaussianSmoothd(key, (0.1, LIMITS.blur_sigma), (0.1, LIMITS.blur_sigma), prob=2 / 3),
        transforms.RandGaussianNoised(key, 1 / 2, std=LIMITS.noise),
        transforms.NormalizeIntensityd(key),
        transforms.RepeatChanneld(key, 3),
        lambda case: (case[key], case["label"]),
    ]
    cases = [{key: str(path), "label": int(path.parent.name)} for path in folder.glob("*/*.jpg")]
    images = CacheDataset(cases, transforms.Compose(steps), num_workers=CORES, copy_cache=False, progress=False)
    set_track_meta(False)
    return ThreadDataLoader(images, batch_size=batch_size, shuffle=True, num_workers=0)


def epoch_of(
    network: Callable[[Tensor], Tensor],
    optimiser: torch.optim.Optimizer,
    batches: Iterable[list[Tensor]],
    device: torch.device,
    mixed: bool = False,
) -> None:
    for images, labels in batches:
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            outputs = network(images.to(device, non_blocking=True)).float()
        logits = outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels.to(device, non_blocking=True).float())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    loss.item()  # waits for the device
