"""Teaching a head where each finding is, from the boxes that readers drew."""

import torch
from torch import Tensor
from torch.nn import functional

BOX_WEIGHT = 0.3  # beside an image's mean loss over its findings
SAMPLES = 56  # along a side
MARGIN = 1 / SAMPLES  # so that no box, however small, falls between the samples


def box_loss(by_place: Tensor, boxes: Tensor, sources: Tensor) -> Tensor:
    """The cross-entropy of each finding's softmax over the places against its boxes, summed over the images.

    `boxes` are as `labels.boxes.as_array` gives them, and `sources` as `augment` does. A finding that has no box
    in view adds nothing.
    """
    step = max(sources.shape[1] // SAMPLES, 1)
    across, down = ((sources[:, None, step // 2 :: step, step // 2 :: step] + 1) / 2).unbind(4)
    output, left, top, right, bottom = boxes[..., None, None].unbind(2)
    inside = (across >= left - MARGIN) & (across <= right + MARGIN) & (down >= top - MARGIN) & (down <= bottom + MARGIN)
    of_finding = output[:, None, :, 0, 0] == torch.arange(by_place.shape[1], device=boxes.device)[:, None]
    covered = torch.einsum("nfb,nbyx->nfyx", of_finding.float(), inside.float()).clamp_max(1)
    shares = functional.adaptive_avg_pool2d(covered, (by_place.shape[2], by_place.shape[3])).flatten(2)
    shares = shares / shares.sum(2, keepdim=True).clamp_min(1e-6)
    return -BOX_WEIGHT * (shares * by_place.flatten(2).log_softmax(2)).sum()
