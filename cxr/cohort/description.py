"""What tables, headers and paths say of each image. None of it needs the pixels."""

import re
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from cxr.cohort.patients import patient_names
from cxr.cohort.records import Records
from cxr.imaging.suitability import why_unsuitable
from cxr.labels import attributes
from cxr.labels.finding_rules import Finding
from cxr.labels.folders import folder_labels
from cxr.labels.layouts import layouts
from cxr.labels.tables.label_table import FIELDS
from cxr.labels.task import OWN_SUBGROUP, UNLABELLED, Targets, Task
from cxr.settings import DataSettings, Settings


def describe_images(records: Records, settings: Settings) -> pd.DataFrame:
    """The catalog's images with their labels and patients. `patient_id` is a patient's name without the issuer."""
    images = records.images.copy()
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
    for column in (OWN_SUBGROUP + name for name in settings.data.subgroups):
        values = table.reindex(columns=[column], fill_value="")[column].fillna("")
        images[column] = attributes.one_spelling(list(values))
    images["exam"] = images["study_uid"]

    images["patient"] = patients_of(images, settings.data)

    if not settings.data.external_shares_patient_ids:
        apart = (images["external"] != "") & (images["patient"] != "")
        images["patient"] = images["patient"].mask(apart, images["external"] + "/" + images["patient"])
    images["patient_id"] = images["patient"]
    if len(records.issuers) > 1:
        images["patient"] = patient_names(images["patient_id"], images["issuer"])

    task = Task(settings.task)
    found = list(zip(*(_labels(images, table["label"], finding) for finding in task.findings), strict=True))
    images["label_text"] = [min(image, key=lambda label: label[1] is None)[0] for image in found]
    labels = np.array([[UNLABELLED if value is None else value for _, value in image] for image in found], int)
    return images.assign(**Targets(labels.reshape(len(images), len(task.findings))).as_columns(task))


def _labels(images: pd.DataFrame, from_tables: pd.Series, finding: Finding) -> list[tuple[str, int | None]]:
    """Each image's label and class: a table's, or else its folder's, or else its name's."""
    from_folders: dict[int, tuple[str, int | None]] = {}
    for _, batch in images.groupby("batch"):
        from_folders |= dict(zip(batch.index, folder_labels(list(batch["folders"]), finding), strict=True))
    from_names = [read_path(source, None)[1] for source in images["source"]]
    class_of = {text: finding.class_of(text) for text in {*from_tables.dropna(), *from_names}}
    labels = []
    for image, in_table, in_name in zip(images.index, from_tables, from_names, strict=True):
        if isinstance(in_table, str):
            labels.append((in_table, class_of[in_table]))
        elif in_name and from_folders[image][1] is None:
            labels.append((in_name, class_of[in_name]))
        else:
            labels.append(from_folders[image])
    return labels


def kinds_of(images: pd.DataFrame, task: Task) -> list[str]:
    """The findings that each image's label or name gives, joined by `|`."""
    by_label = {text: "|".join(task.findings[0].kinds_of(text)) for text in set(images["label_text"])}
    patterns = {pattern: kind for layout in layouts() for pattern, kind in layout.kinds.items()}
    return [
        next(
            (kind for pattern, kind in patterns.items() if label == 1 and re.search(pattern, f"/{source}")),
            by_label[text],
        )
        for source, label, text in images[["source", "label", "label_text"]].to_numpy()
    ]


def patients_of(files: pd.DataFrame, settings: DataSettings) -> pd.Series:
    """Each file's stated patient, or else the one that its path shows."""
    pairs = files[["patient", "source"]].to_numpy()
    return pd.Series([known or read_path(path, settings.patient_pattern)[0] for known, path in pairs], files.index, str)


def patients_of_rows(unmatched: pd.DataFrame, settings: DataSettings) -> pd.Series:
    """The same for table rows. An accession number or a UID is no path."""
    return patients_of(unmatched.assign(source=unmatched["key"].where(unmatched["key_kind"] == "file", "")), settings)


def read_path(source: str, patient_pattern: str | None) -> tuple[str, str]:
    """The patient and the label that a path shows."""
    patient = label = ""
    for layout in layouts():
        if layout.path_pattern and (match := layout.path_pattern.search(f"/{source}")):
            patient = match["patient"]
            label = layout.labels[match["label"]] if "label" in match.groupdict() else ""
    if patient_pattern:
        own = re.search(patient_pattern, PurePosixPath(source).name) or re.search(patient_pattern, source)
        if own:
            patient = own.groupdict().get("patient") or next(filter(None, own.groups()), own[0])
    return patient, label


def suitable(images: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
    return images.loc[[not why_unsuitable(image, settings) for image in images.to_dict("records")]]
