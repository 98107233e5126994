"""The audit page."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.audit.summary import PROBES, WARNING_AUC, Audit
from cxr.imaging.suitability import LOOKS_LATERAL
from cxr.labels.readings import in_words
from cxr.labels.task import UNLABELLED
from cxr.reports.pages import render, thumbnail

MOST_SETS = 40
MOST_COPIES = 6
MOST_ROWS = 25
SAMPLES = 8


def audit_page(audit: Audit, manifest: pd.DataFrame, pixels_of: Callable[[str], NDArray[np.uint8]]) -> str:
    def cards(images: pd.DataFrame) -> list[dict[str, Any]]:
        rows = images.assign(label_text=images["label_text"].map(in_words)).to_dict("records")
        return [row | {"thumbnail": thumbnail(pixels_of(row["picture"]), 128)} for row in rows]

    def is_exact(copies: pd.DataFrame) -> bool:
        return bool(copies["picture"].nunique() == 1)

    used, excluded = manifest[manifest["status"] == "usable"], manifest[manifest["status"] != "usable"]
    copied = manifest[manifest["copies"].notna() & manifest["copies"].duplicated(keep=False)]
    # Sets that cost an image come first, then those that the eye should check.
    sets = [members for _, members in copied.groupby("copies")]
    sets.sort(key=lambda members: ((members["status"] == "usable").all(), is_exact(members)))
    labels = manifest[manifest["label_text"] != ""].value_counts(["label_text", "label"])
    waiting = set(manifest.loc[manifest["status"] == "pending", "label_text"])
    classes = {1: "positive", 0: "negative"}
    return render(
        "audit.html",
        audit=audit,
        synthetic=audit.synthetic,
        probes=PROBES,
        warning_auc=WARNING_AUC,
        labels=[
            (in_words(text), classes.get(value, "waits" if text in waiting else "neither"), count)
            for (text, value), count in labels.items()
            if len(audit.findings) == 1 or value == UNLABELLED
        ],
        samples={
            name: cards(used[used["label"] == label].sort_values("picture").head(SAMPLES))
            for name, label in (("Positive", 1), ("Negative", 0))
        },
        laterals=cards(manifest[manifest["reason"] == LOOKS_LATERAL].head(MOST_SETS)),
        duplicates=[(len(copies), is_exact(copies), cards(copies.head(MOST_COPIES))) for copies in sets[:MOST_SETS]],
        excluded={status: rows.head(MOST_ROWS).to_dict("records") for status, rows in excluded.groupby("status")},
    )
