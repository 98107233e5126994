"""The manifest: one row for each file, with what is known of it and whether it can be used."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from cxr.config import DataSettings, Settings
from cxr.data import attributes
from cxr.data.classes import Classes, is_undecided
from cxr.data.folders import folder_labels
from cxr.data.label_table import FIELDS
from cxr.data.pixel_store import Decoded
from cxr.data.records import Records
from cxr.data.withdrawn import Withdrawn
from cxr.errors import check_format
from cxr.files import read_csv
from cxr.presets.layouts import layouts

FORMAT = 1
UNLABELLED = -1
NUMBERS = {"label": int, "width": int, "height": int, "bytes": int}
COLUMNS = [
    *("path", "status", "reason", "label", "label_text", "patient", "exam", "batch", "external", "given_split"),
    *("date", "sex", "age", "view", "site", "scanner", "synthetic"),
    *("width", "height", "bytes", "format", "mode", "sha256", "picture", "format_version"),
]


def read_manifest(path: Path) -> pd.DataFrame:
    """Also reads the cohort, which is the manifest's usable rows with their groups."""
    manifest = read_csv(path, **NUMBERS)
    check_format(path.name, max(map(int, manifest["format_version"]), default=FORMAT), FORMAT)
    return manifest


def describe_images(records: Records, settings: Settings) -> pd.DataFrame:
    """The catalog's images with their labels and patients. This needs no pixels."""
    images = records.images.copy()
    classes = Classes(settings.task)
    table = records.current_labels.reindex(images["path"]).set_axis(images.index)
    for field in FIELDS[1:]:
        from_table = table[field].fillna("")
        # One row may stand for an examination's frontal and lateral alike, so the file knows its view best.
        first, second = (images[field], from_table) if field in ("view", "modality") else (from_table, images[field])
        images[field] = first.where(first != "", second)
    images["view"] = images["view"].map(attributes.view)
    images["age"] = images["age"].map(attributes.age)
    for field in ("site", "scanner"):
        images[field] = attributes.one_spelling(list(images[field]))
    images["exam"] = images["study_uid"]

    from_paths = [read_path(source, settings.data.patient_pattern) for source in images["source"]]
    images["patient"] = [known or patient for known, (patient, _) in zip(images["patient"], from_paths, strict=True)]

    if not settings.data.external_shares_patient_ids:
        apart = (images["external"] != "") & (images["patient"] != "")
        images["patient"] = [
            f"{name}/{patient}" if own else patient
            for name, patient, own in zip(images["external"], images["patient"], apart, strict=True)
        ]

    from_folders: dict[int, tuple[str, int | None]] = {}
    for _, batch in images.groupby("batch"):
        from_folders |= dict(zip(batch.index, folder_labels(list(batch["folders"]), classes), strict=True))
    class_of = {text: classes.of(text) for text in {*table["label"].dropna(), *(label for _, label in from_paths)}}
    labels = []
    for image, in_table, (_, in_name) in zip(images.index, table["label"], from_paths, strict=True):
        if isinstance(in_table, str):
            labels.append((in_table, class_of[in_table]))
        elif in_name and from_folders[image][1] is None:
            labels.append((in_name, class_of[in_name]))
        else:
            labels.append(from_folders[image])
    images["label_text"] = [text for text, _ in labels]
    images["label"] = [UNLABELLED if value is None else value for _, value in labels]

    return images


def read_path(source: str, patient_pattern: str | None) -> tuple[str, str]:
    """The patient and the label that a path shows."""
    patient = label = ""
    for layout in layouts():
        if layout.path_pattern and (match := layout.path_pattern.search(f"/{source}")):
            patient, label = match["patient"], layout.labels.get(match.groupdict().get("label", ""), "")
    if patient_pattern:
        own = re.search(patient_pattern, PurePosixPath(source).name) or re.search(patient_pattern, source)
        if own:
            patient = own.groupdict().get("patient") or next(filter(None, own.groups()), own[0])
    return patient, label


def why_left_out(row: Mapping[str, str], settings: DataSettings) -> tuple[str, str] | None:
    """The status and reason of an image that its metadata rules out."""
    if row.get("unsuitable") and not (row["screen_capture"] and settings.keep_secondary_captures):
        return "unsuitable", row["unsuitable"]
    if attributes.is_cross_sectional(row["modality"]):
        return "unsuitable", f"not a radiograph: the modality is {row['modality']}"
    if row["view"] and row["view"].casefold() not in {attributes.view(name).casefold() for name in settings.views}:
        return "unsuitable", f"the view is {row['view']}, which is not in data.views"
    return None


def build_manifest(
    records: Records, settings: Settings, on_disk: pd.DataFrame, decoded: Mapping[str, Decoded], key: Path
) -> pd.DataFrame:
    """`on_disk` gives `sha256` and `bytes` by path, for the files that are really there."""
    rows = []
    present = on_disk.to_dict("index")
    images = describe_images(records, settings)
    # An id can come to light after its images did, from a later table or pattern.
    images["withdrawn"] = Withdrawn(records, key, staying=images["patient"]).patients(images["patient"])
    for image in images.to_dict("records"):
        file = present.pop(image["path"], None)
        facts = decoded[file["sha256"]] if file else Decoded()
        if image["withdrawn"]:
            status, reason = "withdrawn", "withdrawn: delete the image with `cxr data remove`"
        elif left_out := why_left_out(image, settings.data):
            status, reason = left_out
        elif not file:
            status, reason = "missing", "missing: the file is no longer in data/raw"
        elif facts.fault:
            status, reason = "unreadable", f"unreadable: {facts.fault}"
        elif image["label"] != UNLABELLED:
            status, reason = "usable", ""
        elif is_undecided(image["label_text"]):
            detail = f"the label is {image['label_text']!r}" if image["label_text"] else "no label yet"
            status, reason = "pending", f"pending: {detail}"
        else:
            status, reason = "no class", f"the label {image['label_text']!r} fits no single class of the task"
        rows.append({**image, **(file or {}), **asdict(facts), "status": status, "reason": reason})

    _mark_replaced(rows)

    skipped = records.catalog[records.catalog["skipped"] != ""]
    rows += [
        {"path": path, "status": "skipped", "reason": why} for path, why in skipped[["path", "skipped"]].to_numpy()
    ]
    rows += [{"path": path, "status": "skipped", "reason": "not brought in by `cxr data add`"} for path in present]
    classes = Classes(settings.task)
    for row in records.unmatched.to_dict("records"):
        wanted = (
            row["key_kind"] == "file" and classes.of(row["label"]) is not None and not why_left_out(row, settings.data)
        )
        reason = f"line {row['line']} of {row['table']} matches no image"
        status, reason = ("missing", f"missing: {reason}") if wanted else ("unmatched", reason)
        rows.append({"path": row["key"], "status": status, "reason": reason})

    manifest = pd.DataFrame(rows, columns=COLUMNS).assign(format_version=FORMAT)
    manifest = manifest.fillna(dict.fromkeys(COLUMNS, "") | dict.fromkeys(NUMBERS, 0) | {"label": UNLABELLED})
    return manifest.astype(NUMBERS).sort_values("path", kind="stable", ignore_index=True)


def _mark_replaced(images: list[dict[str, Any]]) -> None:
    """A broken file stops counting once a later batch has a sound one of the same name, label and patient."""

    def identity(image: Mapping[str, Any]) -> tuple[object, ...]:
        return image["instance_uid"] or PurePosixPath(image["source"]).name, image["label"], image["patient"]

    sound = {identity(image): image["batch"] for image in images if image["picture"]}
    for image in images:
        if image["status"] in ("unreadable", "missing") and sound.get(identity(image), "") > image["batch"]:
            image.update(status="replaced", reason=f"replaced: {sound[identity(image)]} has a sound copy")
