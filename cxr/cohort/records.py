"""The tables that sit beside the images in `data/raw`, and are versioned with them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pandas as pd

from cxr import formats
from cxr.files import read_csv, read_json, write_csv, write_json
from cxr.imaging.decoding import UnreadableImage
from cxr.imaging.reader import kind_of
from cxr.labels import attributes
from cxr.labels.spelling import comparable
from cxr.labels.tables.label_table import FIELDS
from cxr.labels.task import own_subgroups

COLUMNS = {
    # One row for each file that a batch held. `skipped` says why one was not copied.
    "catalog": [
        *("path", "source", "sha256", "batch", "added", "external", "given_split", "folders", "synthetic", "skipped"),
        *("unsuitable", "screen_capture", "patient", "issuer", "accession", "study_uid", "instance_uid", "date"),
        *("sex", "age", "view", "modality", "site", "scanner"),
    ],
    # An image's last row holds. `batch` is the one that the table came with, and is empty for a correction.
    "labels": ["path", *FIELDS, "boxes", "recorded", "table", "batch", "by", "account", "reason"],
    # Rows of label tables that named no image.
    "unmatched": ["key_kind", "key", *FIELDS, "table", "line", "batch"],
    # Keyed fingerprints of withdrawn patients and their pictures.
    "withdrawn": ["fingerprint", "recorded", "reason"],
}
FILES = ["records.json", *(f"{name}.csv" for name in COLUMNS)]


def _in_order(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    """The labels also have the columns that data.subgroups has asked for."""
    return rows.reindex(columns=COLUMNS[name] + own_subgroups(rows) * (name == "labels"), fill_value="")


def dicom_facts(file: Path) -> dict[str, str]:
    """A catalog row's part that comes from the header. A broken file has none, and ingest counts it as unreadable."""
    from cxr.imaging.dicom.header import read_header

    try:
        header = read_header(file)
    except UnreadableImage:
        return {}
    facts = asdict(header) | {
        "patient": attributes.patient(header.patient),
        "issuer": attributes.patient(header.issuer),
        "screen_capture": "yes" if header.screen_capture else "",
    }
    return {"skipped": facts.pop("not_an_image"), **facts}


@dataclass
class Records:
    catalog: pd.DataFrame
    labels: pd.DataFrame
    unmatched: pd.DataFrame
    withdrawn: pd.DataFrame
    past_issuers: set[str] = field(default_factory=set)
    past_batch: str = ""

    @classmethod
    def empty(cls) -> "Records":
        return cls(**{name: pd.DataFrame(columns=columns, dtype=str) for name, columns in COLUMNS.items()})

    @classmethod
    def read(cls, raw: Path, locate: Callable[[str], Path] | None = None) -> "Records":
        """`locate` finds an image by its path inside `raw`, if the images lie elsewhere."""
        if not (raw / "records.json").is_file():
            return cls.empty()
        about = read_json(raw / "records.json")
        formats.require_known("data/raw", about["format"], formats.RECORDS)
        tables = {name: _in_order(name, read_csv(raw / f"{name}.csv")) for name in COLUMNS}
        records = cls(**tables, past_issuers=set(about.get("issuers", [])), past_batch=about.get("last_batch", ""))
        formats.update_records(about["format"], tables, lambda: records._read_headers(locate or raw.joinpath))
        return records

    def _read_headers(self, locate: Callable[[str], Path]) -> None:
        files = (self.images["batch"] + "/" + self.images["source"]).map(locate)
        facts = {row: dicom_facts(file) for row, file in files.items() if file.is_file() and kind_of(file) == "dicom"}
        self.catalog.update(pd.DataFrame.from_dict(facts, orient="index").drop(columns="skipped", errors="ignore"))

    def write(self, raw: Path) -> None:
        for name in COLUMNS:
            write_csv(raw / f"{name}.csv", _in_order(name, getattr(self, name)))
        about = {"format": formats.RECORDS, "issuers": sorted(self.issuers), "last_batch": self.last_batch}
        write_json(raw / "records.json", about)

    def append(self, name: str, rows: pd.DataFrame) -> None:
        rows = _in_order(name, rows).astype(str)
        setattr(self, name, pd.concat([getattr(self, name), rows], ignore_index=True).fillna(""))

    def forget(self, paths: set[str]) -> None:
        self.past_issuers, self.past_batch = self.issuers, self.last_batch
        self.catalog = self.catalog[~self.catalog["path"].isin(paths)]
        self.labels = self.labels[~self.labels["path"].isin(paths)]

    @property
    def issuers(self) -> set[str]:
        """Of all patient ids so far. None is forgotten, since their number decides how patients are named."""
        stated = {*self.images["issuer"], *self.labels["issuer"]}
        return self.past_issuers | {comparable(name) for name in stated if name}

    @property
    def last_batch(self) -> str:
        """Even if it was dropped, so that its number is not given again."""
        return max([self.past_batch, *self.catalog["batch"].unique()])

    def lacking(self, withdrawals: pd.DataFrame) -> pd.DataFrame:
        """Those of these rows that `withdrawn` does not have."""
        own = set(zip(self.withdrawn["fingerprint"], self.withdrawn["recorded"], strict=True))
        rows = zip(withdrawals["fingerprint"], withdrawals["recorded"], strict=True)
        return withdrawals.loc[[row not in own for row in rows]]

    @property
    def images(self) -> pd.DataFrame:
        return self.catalog[self.catalog["skipped"] == ""]

    @property
    def current_labels(self) -> pd.DataFrame:
        return self.labels.drop_duplicates("path", keep="last").set_index("path")
