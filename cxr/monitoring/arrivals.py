"""The champion's score on the images that a retraining is about to learn from for the first time."""

from typing import TYPE_CHECKING

import pandas as pd

from cxr.promotion.decision_log import DecisionLog
from cxr.services.mlflow.registry import Registry
from cxr.study import Study, artifacts

if TYPE_CHECKING:
    from cxr.monitoring.batch import Monitored


def watch_arrivals(study: Study) -> "Monitored | None":
    """None without a champion, or without images that it has yet to be scored on."""
    with Registry.of(study) as registry:
        champion = DecisionLog(registry).champion
        if champion is None or (new := _arrivals(study, registry, registry.latest() or champion)).empty:
            return None
        # Imported here: an unchanged study should not wait for the plots and the statistics.
        from cxr.monitoring.batch import is_watched, watch_images

        if is_watched(study, registry, champion, new):
            return None
        # This process would keep the GPU, and training could not have one that is exclusive.
        return watch_images(study, registry, champion, new, "cpu")


def _arrivals(study: Study, registry: Registry, latest: int) -> pd.DataFrame:
    """The study's own radiographs, labelled or not, that came after this version was made."""
    manifest = artifacts.MANIFEST.read(study)
    last = registry.provenance(latest)["last_batch"] or manifest["batch"].max()
    new = manifest.query(
        "status in ('usable', 'pending') and external == '' and batch > @last", local_dict={"last": last}
    )
    return new.assign(file=[study.root / path for path in new["path"]])
