"""The champion's score on the images that a retraining is about to learn from for the first time."""

from typing import TYPE_CHECKING

import pandas as pd

from cxr.data.manifest import read_manifest
from cxr.integrations.registry import Registry
from cxr.promotion.log import DecisionLog
from cxr.study import Study

if TYPE_CHECKING:
    from cxr.promotion.monitoring import Monitored


def watch_arrivals(study: Study) -> "Monitored | None":
    """None without a champion, or without images that it has yet to be scored on."""
    with Registry.of(study) as registry:
        champion = DecisionLog(registry).champion
        if champion is None or (new := _arrivals(registry, registry.latest() or champion)).empty:
            return None
        # Imported here: an unchanged study should not wait for torch.
        from cxr.promotion.monitoring import is_watched, watch_images

        return None if is_watched(registry, champion, new) else watch_images(registry, champion, new)


def _arrivals(registry: Registry, latest: int) -> pd.DataFrame:
    """The study's own radiographs, labelled or not, that came after this version was made."""
    manifest = read_manifest(registry.study.outputs / "manifest.csv")
    # A version of model format 1 does not say where its data ended.
    last = registry.provenance(latest).get("last_batch", manifest["batch"].max())
    new = manifest.query(
        "status in ('usable', 'pending') and external == '' and batch > @last", local_dict={"last": last}
    )
    return new.assign(file=[registry.study.root / path for path in new["path"]])
