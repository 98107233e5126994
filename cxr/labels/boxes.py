"""Boxes that readers drew around findings. An image's are kept as one JSON list."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.labels.finding_rules import Finding

BEYOND_THE_EDGE = 1.02  # a hand-drawn box may run a little over


class Box(NamedTuple):
    """From the top left corner of the image."""

    label: str
    left: float
    top: float
    right: float
    bottom: float
    in_pixels: bool = False  # or else as shares of the image's sides

    def as_shares(self, width: float, height: float) -> "Box":
        across, down = (width, height) if self.in_pixels else (1, 1)
        return Box(self.label, self.left / across, self.top / down, self.right / across, self.bottom / down)

    @property
    def fits(self) -> bool:
        return max(self.right, self.bottom) <= BEYOND_THE_EDGE

    def shows(self, finding: Finding) -> bool:
        return finding.is_named_by(self.label) or finding.class_of(self.label, catch_all=False) == 1


def boxes_in(text: str) -> list[Box]:
    return [Box(*values) for values in json.loads(text or "[]")]


def boxes_text(boxes: Iterable[Box]) -> str:
    return json.dumps(listed, ensure_ascii=False) if (listed := sorted(set(boxes))) else ""


def with_boxes(images: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """The images that have boxes, with those as shares of the sides, and the number whose boxes had to be dropped.

    One box in pixels that lies outside its image shows that they were drawn on pictures of another size.
    """
    boxed = images[images["boxes"] != ""]
    rows = boxed[["boxes", "width", "height"]].to_numpy()
    shares = [[box.as_shares(width, height) for box in boxes_in(text)] for text, width, height in rows]
    in_pixels = np.array([any(box.in_pixels for box in boxes_in(text)) for text in boxed["boxes"]], bool)
    dropped = in_pixels & (not all(box.fits for own in shares for box in own))
    return boxed.assign(boxes=pd.Series(shares, boxed.index, object))[~dropped], int(dropped.sum())


def boxes_of(boxed: pd.DataFrame, finding: Finding) -> pd.DataFrame:
    """Those of `with_boxes` that are positive for this finding and have a box of it, with just its boxes."""
    boxed = boxed.assign(boxes=boxed["boxes"].map(lambda boxes: [box for box in boxes if box.shows(finding)]))
    return boxed[(boxed["boxes"].map(len) > 0) & (boxed[finding.column] == 1)]


def by_output(images: pd.DataFrame, findings: list[Finding]) -> pd.Series:
    """For each image, a JSON list of boxes as the finding's position and four edges. It is empty without any."""
    boxed, listed = with_boxes(images)[0], defaultdict[Hashable, list[list[float]]](list)
    for output, finding in enumerate(findings):
        for image, boxes in boxes_of(boxed, finding)["boxes"].items():
            listed[image] += [[output, box.left, box.top, box.right, box.bottom] for box in boxes]
    return pd.Series([json.dumps(listed[image]) if image in listed else "" for image in images.index], images.index)


def as_array(texts: Iterable[str]) -> NDArray[np.float32]:
    """From `by_output` to images × boxes × 5. An image with fewer boxes than another is filled up with -1."""
    lists = [json.loads(text or "[]") for text in texts]
    boxes = np.full((len(lists), max(map(len, lists)), 5), -1, np.float32)
    for row, own in zip(boxes, lists, strict=True):
        row[: len(own)] = np.reshape(own, (-1, 5))
    return boxes
