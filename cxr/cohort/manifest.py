"""The manifest: one row for each file, with what is known of it and whether it can be used."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from cxr.cohort.description import describe_images
from cxr.cohort.image_labels import kinds_of
from cxr.cohort.records import Records
from cxr.cohort.withdrawn import Withdrawn
from cxr.imaging.pixel_store import Decoded
from cxr.imaging.suitability import why_unsuitable
from cxr.labels.readings import in_words
from cxr.labels.task import UNLABELLED, Task, finding_columns, own_subgroups
from cxr.settings import Settings

RADIOGRAPHS = ["usable", "pending", "no class"]  # the statuses of readable and suitable images
COLUMNS = [
    *("path", "status", "reason", "label", "label_text", "patient", "exam", "batch", "external", "given_split"),
    *("date", "sex", "age", "view", "site", "scanner", "kinds", "boxes", "synthetic"),
    *("width", "height", "bytes", "format", "mode", "sha256", "picture"),
]


def build_manifest(
    records: Records, settings: Settings, on_disk: pd.DataFrame, decoded: Mapping[str, Decoded], key: Path
) -> pd.DataFrame:
    """`on_disk` gives `sha256` and `bytes` by path, for the files that are really there."""
    rows = []
    present = on_disk.to_dict("index")
    images = describe_images(records, settings)
    images["kinds"] = kinds_of(images, Task(settings.task))
    # An id can come to light after its images did, from a later table or pattern.
    withdrawn = Withdrawn(records.withdrawn["fingerprint"], key, staying=images["patient_id"])
    images["withdrawn"] = withdrawn.patients(images["patient_id"], images["issuer"])
    waits = cache(Task(settings.task).waits)
    for image in images.to_dict("records"):
        file = present.pop(image["path"], None)
        facts = decoded[file["sha256"]] if file else Decoded()
        if image["withdrawn"]:
            status, reason = "withdrawn", "withdrawn: delete the image with `cxr data remove`"
        elif reason := why_unsuitable(image | asdict(facts), settings.data):
            status = "unsuitable"
        elif not file:
            status, reason = "missing", "missing: the file is no longer in data/raw"
        elif facts.fault:
            status, reason = "unreadable", f"unreadable: {facts.fault}"
        elif image["label"] != UNLABELLED:
            status, reason = "usable", ""
        elif waits(image["label_text"]):
            detail = f"the label is {in_words(image['label_text'])!r}" if image["label_text"] else "no label yet"
            status, reason = "pending", f"pending: {detail}"
        else:
            status, reason = "no class", f"the label {image['label_text']!r} fits no single class of the task"
        rows.append({**image, **(file or {}), **asdict(facts), "status": status, "reason": reason})

    _mark_replaced(rows)
    rows += _other_rows(records, settings, strays=list(present))

    numbers = dict.fromkeys(["label", *finding_columns(images)], UNLABELLED) | {"width": 0, "height": 0, "bytes": 0}
    blanks = dict.fromkeys([*COLUMNS, *own_subgroups(images)], "") | numbers
    manifest = pd.DataFrame(rows, columns=list(blanks)).fillna(blanks).astype(dict.fromkeys(numbers, int))
    return manifest.sort_values("path", kind="stable", ignore_index=True)


def _other_rows(records: Records, settings: Settings, strays: list[str]) -> list[dict[str, Any]]:
    """For files that are no images of the study, and for table rows that have no file."""
    skipped = records.catalog.loc[records.catalog["skipped"] != "", ["path", "skipped"]].to_numpy()
    rows = [{"path": path, "status": "skipped", "reason": why} for path, why in skipped]
    rows += [{"path": path, "status": "skipped", "reason": "not brought in by `cxr data add`"} for path in strays]
    task = Task(settings.task)
    for row in records.unmatched.to_dict("records"):
        is_labelled_file = row["key_kind"] == "file" and task.class_of(row["label"]) is not None
        wanted = is_labelled_file and not why_unsuitable(row, settings.data)
        reason = f"line {row['line']} of {row['table']} matches no image"
        status, reason = ("missing", f"missing: {reason}") if wanted else ("unmatched", reason)
        rows.append({"path": row["key"], "status": status, "reason": reason})
    return rows


def _mark_replaced(images: list[dict[str, Any]]) -> None:
    """A broken file stops counting once a later batch has a sound one of the same name, label and patient."""

    def identity(image: Mapping[str, Any]) -> tuple[object, ...]:
        return image["instance_uid"] or PurePosixPath(image["source"]).name, image["label"], image["patient"]

    sound = {identity(image): image["batch"] for image in images if image["picture"]}
    for image in images:
        if image["status"] in ("unreadable", "missing") and sound.get(identity(image), "") > image["batch"]:
            image.update(status="replaced", reason=f"replaced: {sound[identity(image)]} has a sound copy")
