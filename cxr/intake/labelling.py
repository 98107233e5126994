"""Writing what a label table says into the records."""

import pandas as pd

from cxr.config import Settings
from cxr.data.identity import comparable
from cxr.data.label_table import FIELDS, LabelTable
from cxr.data.manifest import describe_images
from cxr.data.records import Records


def apply_labels(records: Records, labels: pd.DataFrame, settings: Settings, table: str, when: str) -> pd.DataFrame:
    """Appends a row for each image that `labels` changes. Returns the changes: `path`, `field`, `before`, `after`.

    A blank label replaces the old one. Any other blank leaves the old value.
    """
    labels = labels.drop_duplicates("path").set_index("path")[FIELDS]
    before = records.current_labels.reindex(labels.index)[FIELDS].fillna("")
    after = labels.where(labels != "", before).assign(label=labels["label"])
    before["label"] = describe_images(records, settings).set_index("path")["label_text"]
    differs = before.map(comparable) != after.map(comparable)
    records.append("labels", after[differs.any(axis=1)].reset_index().assign(recorded=when, table=table))
    changes = [
        (path, field, before.at[path, field], after.at[path, field])
        for field in FIELDS
        for path in labels.index[differs[field].to_numpy(bool)]
    ]
    return pd.DataFrame(changes, columns=["path", "field", "before", "after"])


def record_unmatched(records: Records, table: LabelTable, unmatched: pd.DataFrame) -> None:
    """What this table says of a key replaces what earlier ones said, so a row that now matches is struck off."""
    earlier = records.unmatched
    keys = set(table.rows["key"].map(comparable))
    records.unmatched = earlier[~((earlier["key_kind"] == table.key_kind) & earlier["key"].map(comparable).isin(keys))]
    records.append("unmatched", unmatched.assign(key_kind=table.key_kind, table=table.name))
