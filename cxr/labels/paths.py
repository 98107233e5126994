"""What the path of an image says of it, in a public set or by the user's own pattern."""

import re
from pathlib import PurePosixPath

from cxr.labels.layouts import layouts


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


def kind_in(source: str) -> str:
    patterns = (named for layout in layouts() for named in layout.kinds.items())
    return next((kind for pattern, kind in patterns if re.search(pattern, f"/{source}")), "")
