"""One version of the records, less the patients who have withdrawn since it was made."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cxr.cohort.description import describe_images, patients_of
from cxr.cohort.records import Records
from cxr.cohort.withdrawn import Withdrawn
from cxr.settings import Settings


@dataclass(frozen=True)
class Redaction:
    records: Records
    images: pd.DataFrame  # those that go, as `describe_images` gives them
    names: set[str]  # the paths and keys under which outputs list what goes


def redact(records: Records, withdrawals: pd.DataFrame, key: Path, settings: Settings) -> Redaction | None:
    """None if the records hold nobody who is to go.

    Withdrawals that the records already know are not applied again. An id that turns up after its withdrawal may be a
    slip in a table, so the audit asks a person about those images.
    """
    lacking = records.lacking(withdrawals)
    if lacking.empty or records.catalog.empty:
        return None
    images = describe_images(records, settings)
    withdrawn = Withdrawn(lacking["fingerprint"], key, staying=images["patient_id"])
    going = images[withdrawn.patients(images["patient_id"], images["issuer"]) | withdrawn.files(images["sha256"])]
    skipped = records.catalog.drop(images.index)
    owners = patients_of(skipped, settings.data)
    paths = {*going["path"], *skipped.loc[withdrawn.patients(owners, skipped["issuer"]), "path"]}
    their_rows = withdrawn.rows(records.unmatched, settings.data)
    if not paths and not their_rows.any():
        return None

    left = replace(records, unmatched=records.unmatched[~their_rows])
    left.forget(paths)
    left.catalog = without_names(left.catalog, skipped.index[owners == ""])
    left.append("withdrawn", lacking)
    return Redaction(left, going, listed_names(records) - listed_names(left))


def without_names(catalog: pd.DataFrame, rows: pd.Index) -> pd.DataFrame:
    """For files that were never copied, such as `Smith_John_report.pdf`, when they could be a withdrawn patient's."""
    return catalog.assign(
        path=catalog["path"].mask(catalog.index.isin(rows), "data/raw/" + catalog["batch"] + "/(name erased)"),
        source=catalog["source"].mask(catalog.index.isin(rows), "(name erased)"),
    )


def listed_names(records: Records) -> set[str]:
    return {*records.catalog["path"], *records.unmatched["key"]}
