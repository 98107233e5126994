"""Taking a batch or an external set out of the study, as one new version of the data."""

import pandas as pd

from cxr.cohort.records import Records
from cxr.errors import CxrError
from cxr.intake.changes import new_data_version
from cxr.intake.undo import set_aside
from cxr.journal.withdrawals import current_records
from cxr.study import Study


def list_batches(records: Records) -> pd.DataFrame:
    """`batch`, `added`, `external` and `images`, oldest first."""
    batches = records.catalog.assign(images=records.catalog["skipped"] == "").groupby("batch", as_index=False)
    return batches.agg({"added": "min", "external": "max", "images": "sum"})


def drop_batches(study: Study, name: str) -> pd.DataFrame:
    """`name` is a batch's, or an external set's. Returns the batches that went."""
    with new_data_version(study):
        records = current_records(study)
        batches = list_batches(records)
        going = batches[(batches["batch"] == name) | ((batches["external"] == name) & bool(name))]
        if going.empty:
            raise CxrError(f"The study has no batch or external set {name!r}. See those that it has: cxr data list")
        records.forget(set(records.catalog.loc[records.catalog["batch"].isin(going["batch"]), "path"]))
        # Their tables may also have labelled earlier images, and left rows without one.
        records.labels = records.labels[~records.labels["batch"].isin(going["batch"])]
        records.unmatched = records.unmatched[~records.unmatched["batch"].isin(going["batch"])]
        for batch in going["batch"]:
            set_aside(study, batch)
        records.write(study.raw)
    return going
