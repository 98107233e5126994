"""Which test labels changed since the champion's review.

Cases that a model gets wrong are the ones that get re-read, so corrections tend to flatter the next model.
"""

import pandas as pd

from cxr.data.identity import StudyKey
from cxr.data.manifest import UNLABELLED


def label_marks(key: StudyKey, test: pd.DataFrame) -> list[str]:
    return sorted({_mark(key, sha256, label) for sha256, label in zip(test["sha256"], test["label"], strict=True)})


def _mark(key: StudyKey, sha256: str, label: int) -> str:
    return key.fingerprint(f"label:{sha256}:{label}")


def with_old_labels(
    key: StudyKey, in_use: pd.DataFrame, manifest: pd.DataFrame, marks: list[str]
) -> tuple[pd.DataFrame, int]:
    """Adds `old_label`, and the old test images that are no longer in use, with the split `former`.

    Also returns how many old test images are gone from the study, and so cannot be scored.
    """
    known = set(marks)
    former = manifest[(manifest["picture"] != "") & ~manifest["sha256"].isin(in_use["sha256"])].drop_duplicates(
        "sha256"
    )
    group_of = in_use[in_use["patient"] != ""].groupby("patient")["group"].first()
    alone = former["patient"].where(former["patient"] != "", former["sha256"])
    former = former.assign(split="former", group=former["patient"].map(group_of).fillna(alone))
    images = pd.concat([in_use, former], ignore_index=True)
    images["old_label"] = [
        next((label for label in (now, 0, 1) if _mark(key, sha256, label) in known), UNLABELLED)
        for sha256, now in zip(images["sha256"], images["label"], strict=True)
    ]
    images = images[(images["split"] != "former") | (images["old_label"] != UNLABELLED)].reset_index(drop=True)
    found = label_marks(key, images.assign(label=images["old_label"]))
    return images, len(known - set(found))
