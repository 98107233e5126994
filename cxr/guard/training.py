"""Training the guard. It needs no labels, and is the same whichever recipe wins."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cxr import versions
from cxr.files import value_digest
from cxr.guard.decoys import between, clouds, coordinates, decoys, laterals
from cxr.guard.network import FAMILIAR, POSES, SIDE, Guard, in_every_pose
from cxr.networks.classifier import weights_of
from cxr.networks.preprocessing import standardised
from cxr.process.progress import logger
from cxr.training.augmentation import Augmentation, augment
from cxr.training.batches import Feeder, LabelledImages, NamedImages
from cxr.training.checkpoints import load_checkpoint, save_checkpoint
from cxr.training.loop import one_cycle

STEPS, RADIOGRAPHS, LATERALS, DECOYS, PEAK_LR = 1200, 40, 8, 18, 4e-3  # of each, in a step
MOST_IMAGES, POOL = 2000, 18_000
FLOOR = 0.25  # of the familiarity of a typical validation image, which is near 1 for radiographs
BEND, ABDOMEN = 0.14, 0.9
# Far beyond the classifier's, since another hospital's radiographs must pass.
ELSEWHERE = Augmentation(
    15, zoom_out=1.35, zoom_in=1.45, stretch=1.5, shift=0.12, gamma=2.4, blur_sigma=0.8, noise=0.02
)
_CPU = torch.device("cpu")


def cached_guard(train: NamedImages, val: NamedImages, seed: int, cache: Path) -> Guard:
    """The last one is kept, since no setting of a recipe changes it."""
    makers = [versions.GUARD, torch.__version__]
    key = value_digest([train.pictures.tolist(), val.pictures.tolist(), seed, makers])
    if (kept := load_checkpoint(cache)) and kept["key"] == key:
        return Guard.restored(kept["weights"])
    logger.info("Training the guard, which refuses pictures unlike these")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # its steps are so small that more gain little, and stall if another program has a core
    try:
        guard = fit_guard(train, val, seed)
    finally:
        torch.set_num_threads(threads)
    save_checkpoint(cache, {"key": key, "weights": weights_of(guard)})
    return guard


def fit_guard(train: LabelledImages, val: LabelledImages, seed: int) -> Guard:
    """On the CPU, where it takes seconds."""
    torch.manual_seed(seed)
    guard = Guard().to(memory_format=torch.channels_last)
    chosen = np.random.default_rng(seed).permutation(len(train.rows))[:MOST_IMAGES]
    thumbnails = torch.cat([guard.thumbnails(pixels) for pixels, _ in Feeder(train, _CPU).batches(chosen, 256)])
    examples = thumbnails[torch.randint(len(thumbnails), (POOL // 6,))]
    pools = [(thumbnails, RADIOGRAPHS), (laterals(examples), LATERALS), (decoys(examples), DECOYS)]

    optimiser = torch.optim.AdamW(guard.parameters(), weight_decay=0.05, fused=True)
    for step in range(STEPS):
        drawn = [pool[torch.randint(len(pool), (count,))] for pool, count in pools]
        # Some decoys get the same changes, so that none of those marks a radiograph.
        changed, plain = torch.cat(drawn).split(RADIOGRAPHS + LATERALS + DECOYS // 4)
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
        logger.warning("the study's images have no common pose, so the model will refuse few pictures.")
    return guard


def _as_elsewhere(images: Tensor) -> Tensor:
    """Other framing, build and exposure, dense lungs, sharpening and bold ribs, borders, and labels or lead shields."""
    count, (down, across) = len(images), coordinates(SIDE)

    def sometimes(share: float) -> Tensor:
        return between(0, 1, count) < share

    images = augment(images, ELSEWHERE, mirror=True).images.clamp(0, 1)
    # Another build: a child's chest is no scaled adult's.
    bend = functional.interpolate(torch.randn(count, 2, 3, 3) * between(0, BEND, count), SIDE, mode="bilinear")
    bend[:, 1:] += (down + 1) * between(0, ABDOMEN, count) * sometimes(0.3)  # more abdomen
    grid = torch.stack(torch.broadcast_tensors(across, down), dim=2) + bend.permute(0, 2, 3, 1)
    images = functional.grid_sample(images, grid, padding_mode="border", align_corners=True)
    # Uneven exposure, or processing that evens it out.
    shading = down * between(-0.4, 0.6, count) - (across**2 + down**2) * between(-0.1, 0.4, count)
    images = (images * (1 + shading * sometimes(0.5))).clamp(0, 1)
    ceiling = images.mean((2, 3), keepdim=True) + between(0, 0.2, count)
    images = torch.where(sometimes(0.15), images.minimum(ceiling), images)
    # A narrow chest, with air beside it.
    air = ((across.abs() - between(0.6, 1, count) - down * between(0, 0.35, count)) * 12).sigmoid()
    images = images * (1 - air * sometimes(0.25))
    veil = clouds(count, SIDE, (1.8, 3)) * between(0, 1, count) * sometimes(0.5)
    images = images + veil * (between(0.6, 0.9, count) - images).clamp_min(0)
    detail = images - functional.avg_pool2d(images, 5, 1, 2, count_include_pad=False)
    ribs = torch.sin((down + between(-0.9, 0.5, count) * across.abs()) * between(15, 40, count) + between(0, 7, count))
    images = images + (detail * between(0, 2, count) + ribs * between(0, 0.08, count)) * sometimes(0.5)
    # Borders that trimming leaves, since they are skewed or not blank.
    images = images * (1 - between(0, 0.6, count) * sometimes(0.3))
    skew = between(-0.3, 0.3, count)
    beyond = [
        (axis - between(-0.15, 0.15, count)).abs() - between(0.72, 1.15, count)
        for axis in (down + skew * across, across - skew * down)
    ]
    outside = (torch.maximum(*beyond) * SIDE / 2 + 0.5).clamp(0, 1) * sometimes(0.4)
    images = torch.lerp(images, sometimes(0.3) * between(0.8, 1, count), outside)
    inside = [(axis - between(-1, 1, count)).abs() < between(0.03, 0.25, count) for axis in (down, across)]
    return torch.where(inside[0] & inside[1] & sometimes(0.4), sometimes(0.6).float(), images)
