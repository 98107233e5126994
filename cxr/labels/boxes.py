"""Boxes that readers drew around findings. An image's are kept as one JSON list."""

import json
from collections.abc import Iterable
from typing import NamedTuple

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
