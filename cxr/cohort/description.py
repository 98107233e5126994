"""What tables, headers and paths say of each image. None of it needs the pixels."""

import pandas as pd

from cxr.cohort.image_labels import label_columns
from cxr.cohort.patients import patient_names
from cxr.cohort.records import Records
from cxr.imaging.suitability import why_unsuitable
from cxr.labels import attributes
from cxr.labels.paths import read_path
from cxr.labels.tables.label_table import FIELDS
from cxr.labels.task import OWN_SUBGROUP, Task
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
    images["exam"], images["boxes"] = images["study_uid"], table["boxes"].fillna("")

    images["patient"] = patients_of(images, settings.data)

    if not settings.data.external_shares_patient_ids:
        apart = (images["external"] != "") & (images["patient"] != "")
        images["patient"] = images["patient"].mask(apart, images["external"] + "/" + images["patient"])
    images["patient_id"] = images["patient"]
    if len(records.issuers) > 1:
        images["patient"] = patient_names(images["patient_id"], images["issuer"])

    return images.assign(**label_columns(images, table["label"], Task(settings.task)))


def patients_of(files: pd.DataFrame, settings: DataSettings) -> pd.Series:
    """Each file's stated patient, or else the one that its path shows."""
    pairs = files[["patient", "source"]].to_numpy()
    return pd.Series([known or read_path(path, settings.patient_pattern)[0] for known, path in pairs], files.index, str)


def patients_of_rows(unmatched: pd.DataFrame, settings: DataSettings) -> pd.Series:
    """The same for table rows. An accession number or a UID is no path."""
    return patients_of(unmatched.assign(source=unmatched["key"].where(unmatched["key_kind"] == "file", "")), settings)


def suitable(images: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
    return images.loc[[not why_unsuitable(image, settings) for image in images.to_dict("records")]]
