"""The tables that sit beside the images in `data/raw`, and are versioned with them."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cxr.data.label_table import FIELDS
from cxr.errors import check_format
from cxr.files import read_csv, read_json, write_csv, write_json

FORMAT = 1
DICOM_FIELDS = [
    "patient",
    "accession",
    "study_uid",
    "instance_uid",
    "date",
    "sex",
    "age",
    "view",
    "modality",
    "site",
    "scanner",
]
COLUMNS = {
    # One row for each file that a batch held. `skipped` says why one was not copied.
    "catalog": [
        *(
            "path",
            "source",
            "sha256",
            "batch",
            "added",
            "external",
            "given_split",
            "folders",
            "synthetic",
            "skipped",
        ),
        *("unsuitable", "screen_capture", *DICOM_FIELDS),
    ],
    # Only added to: an image's last row holds.
    "labels": ["path", *FIELDS, "recorded", "table"],
    # Rows of label tables that named no image.
    "unmatched": ["key_kind", "key", *FIELDS, "table", "line"],
    # Keyed fingerprints of withdrawn patients and their pictures.
    "withdrawn": ["fingerprint", "recorded", "reason"],
}
FILES = ["records.json", *(f"{name}.csv" for name in COLUMNS)]


@dataclass
class Records:
    catalog: pd.DataFrame
    labels: pd.DataFrame
    unmatched: pd.DataFrame
    withdrawn: pd.DataFrame

    @classmethod
    def empty(cls) -> "Records":
        return cls(**{name: pd.DataFrame(columns=columns, dtype=str) for name, columns in COLUMNS.items()})

    @classmethod
    def read(cls, raw: Path) -> "Records":
        if not (raw / "records.json").is_file():
            return cls.empty()
        check_format("data/raw", read_json(raw / "records.json")["format"], FORMAT)
        return cls(**{name: read_csv(raw / f"{name}.csv") for name in COLUMNS})

    def write(self, raw: Path) -> None:
        for name, columns in COLUMNS.items():
            write_csv(raw / f"{name}.csv", getattr(self, name)[columns])
        write_json(raw / "records.json", {"format": FORMAT})

    def append(self, name: str, rows: pd.DataFrame) -> None:
        rows = rows.reindex(columns=COLUMNS[name], fill_value="").astype(str)
        setattr(self, name, pd.concat([getattr(self, name), rows], ignore_index=True))

    def forget(self, paths: set[str]) -> None:
        self.catalog = self.catalog[~self.catalog["path"].isin(paths)]
        self.labels = self.labels[~self.labels["path"].isin(paths)]

    @property
    def images(self) -> pd.DataFrame:
        return self.catalog[self.catalog["skipped"] == ""]

    @property
    def current_labels(self) -> pd.DataFrame:
        return self.labels.drop_duplicates("path", keep="last").set_index("path")
