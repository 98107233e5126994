"""Training the guard. It needs no labels, and is the same whichever recipe wins."""

import sys

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cxr.models.guard import FAMILIAR, POSES, SIDE, Guard, in_every_pose
from cxr.models.preprocessing import resized, standardised
from cxr.training.augmentation import Augmentation, augment
from cxr.training.batches import Feeder, LabelledImages
from cxr.training.decoys import between, clouds, coordinates, decoys
from cxr.training.loop import one_cycle

STEPS, RADIOGRAPHS, DECOYS, PEAK_LR = 700, 64, 32, 4e-3  # of each, in a step
MOST_IMAGES, POOL = 2000, 18_000
FLOOR = 0.25  # of the familiarity of a typical validation image, which is near 1 for radiographs
BEND = 0.14
# Far beyond the classifier's, since another hospital's radiographs must pass.
ELSEWHERE = Augmentation(
    15, zoom_out=1.35, zoom_in=1.45, stretch=1.5, shift=0.12, gamma=2.4, blur_sigma=0.8, noise=0.02
)
_CPU = torch.device("cpu")


def fit_guard(train: LabelledImages, val: LabelledImages, seed: int) -> Guard:
    """On the CPU, where it takes seconds."""
    torch.manual_seed(seed)
    chosen = np.random.default_rng(seed).permutation(len(train.rows))[:MOST_IMAGES]
    thumbnails = torch.cat([resized(pixels, SIDE) for pixels, _ in Feeder(train, _CPU).batches(chosen, 256)])
    others = decoys(thumbnails[torch.randint(len(thumbnails), (POOL // 6,))])

    guard = Guard().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(guard.parameters(), weight_decay=0.05, fused=True)
    for step in range(STEPS):
        drawn = [
            pool[torch.randint(len(pool), (count,))] for pool, count in ((thumbnails, RADIOGRAPHS), (others, DECOYS))
        ]
        # Some decoys get the same changes, so that none of those marks a radiograph.
        changed, plain = torch.cat(drawn).split(RADIOGRAPHS + DECOYS // 4)
        images = standardised(torch.cat([_as_elsewhere(changed), plain]))
        poses, places = torch.randint(POSES, (len(images),)), torch.arange(len(images))
        answers = guard.layers(in_every_pose(images)[poses, places])
        optimiser.zero_grad()
        functional.cross_entropy(answers, torch.where(places < RADIOGRAPHS, poses, POSES)).backward()
        optimiser.param_groups[0]["lr"] = PEAK_LR * one_cycle((step + 0.5) / STEPS)
        optimiser.step()

    guard.eval().requires_grad_(False).to(memory_format=torch.contiguous_format)  # as it will be loaded
    upright = torch.cat([guard.familiarity(pixels)[:, 0] for pixels in Feeder(val, _CPU).in_order(256)])
    guard.floor.fill_(FLOOR * upright.median())
    if upright.median() < FAMILIAR:
        print(
            "warning: the study's images have no common pose, so the model will refuse few pictures.", file=sys.stderr
        )
    return guard


def _as_elsewhere(images: Tensor) -> Tensor:
    """Other framing, dense lungs, sharpening and bold ribs, borders, and labels or lead shields."""
    count, (down, across) = len(images), coordinates(SIDE)

    def sometimes(share: float) -> Tensor:
        return between(0, 1, count) < share

    images = augment(images, ELSEWHERE, mirror=True).clamp(0, 1)
    # Another build: a child's chest is no scaled adult's.
    bend = functional.interpolate(torch.randn(count, 2, 3, 3) * between(0, BEND, count), SIDE, mode="bilinear")
    grid = torch.stack(torch.broadcast_tensors(across, down), dim=2) + bend.permute(0, 2, 3, 1)
    images = functional.grid_sample(images, grid, padding_mode="border", align_corners=True)
    veil = clouds(count, SIDE, (1.8, 3)) * between(0, 1, count) * sometimes(0.5)
    images = images + veil * (between(0.6, 0.9, count) - images).clamp_min(0)
    detail = images - functional.avg_pool2d(images, 5, 1, 2, count_include_pad=False)
    ribs = torch.sin((down + between(-0.9, 0.5, count) * across.abs()) * between(15, 40, count) + between(0, 7, count))
    images = images + (detail * between(0, 2, count) + ribs * between(0, 0.08, count)) * sometimes(0.5)
    outside = [(axis - between(-0.08, 0.08, count)).abs() > between(0.75, 1.15, count) for axis in (down, across)]
    images = torch.where((outside[0] | outside[1]) & sometimes(0.35), sometimes(0.25).float(), images)
    inside = [(axis - between(-1, 1, count)).abs() < between(0.03, 0.25, count) for axis in (down, across)]
    return torch.where(inside[0] & inside[1] & sometimes(0.4), sometimes(0.6).float(), images)
