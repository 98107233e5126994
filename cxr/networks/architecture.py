"""A network's architecture as data. Reading one needs no torch."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from cxr.errors import CxrError

if TYPE_CHECKING:
    from cxr.networks.backbones import Backbone
    from cxr.networks.classifier import Classifier


@dataclass(frozen=True)
class Architecture:
    """One of the published CNNs, or a backbone with the number of a head."""

    name: str
    head: int | None = None
    side: int | None = None  # of the input, if it is not the backbone's usual one
    normalises_detail: bool = False
    graph: str | None = field(default=None, repr=False)  # of the user's own backbone

    def __str__(self) -> str:
        head, side = f"+head{self.head}" * bool(self.head), f"@{self.side}" * bool(self.side)
        return self.name + head + "+normalised" * self.normalises_detail + side

    def build(self, findings: int) -> "Classifier":
        """It needs no download: a CNN is freshly initialised, and a backbone awaits its weights."""
        from cxr.networks.cnns import CNNS

        if self.head:
            return self._backbone().with_head(self.head, findings, self.normalises_detail)
        if self.name not in CNNS:
            raise CxrError(f"There is no architecture {self.name!r}. Choose one of: {', '.join(CNNS)}.")
        return CNNS[self.name](findings)

    def _backbone(self) -> "Backbone":
        if self.graph:
            from cxr.networks.own_backbone import OwnBackbone

            return OwnBackbone.rebuilt(self.name, self.graph, self.side)
        from cxr.networks.timm_backbone import TimmBackbone  # timm is slow to import

        return TimmBackbone(self.name, side=self.side)


PUBLISHED_BACKBONE, PUBLISHED_HEAD = "vgg16.tv_in1k", 11  # the best in the tuberculosis study
PLACE_HEAD = 16


def ensemble_name(members: Iterable[Architecture]) -> str:
    return ", ".join(f"{count} × {name}" if count > 1 else name for name, count in Counter(map(str, members)).items())


class OwnFunction(NamedTuple):
    file: str
    name: str


def own_function(backbone: str) -> OwnFunction | None:
    """If the setting names one, as `networks.py:small_net` does."""
    found = re.fullmatch(r"(.+\.py)(?::(.*))?", backbone)
    return OwnFunction(found[1], found[2] or "") if found else None
