"""The images that a retraining is about to learn from for the first time."""

import pandas as pd

from cxr.data.manifest import read_manifest
from cxr.integrations.registry import Registry


def arrivals(registry: Registry, latest: int) -> pd.DataFrame:
    """The study's own radiographs, labelled or not, that came after this version was made."""
    manifest = read_manifest(registry.study.outputs / "manifest.csv")
    # A version from before monitoring does not say where its data ended.
    last = registry.provenance(latest).get("last_batch", manifest["batch"].max())
    new = manifest.query(
        "status in ('usable', 'pending') and external == '' and batch > @last", local_dict={"last": last}
    )
    return new.assign(file=[registry.study.root / path for path in new["path"]])
