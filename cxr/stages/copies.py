"""Which images of a batch are copies of each other, or of images that a model learnt from."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cxr.audit.duplicates import near_duplicates
from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.patients import patient_groups
from cxr.cohort.records import Records
from cxr.model.folder import Ancestor, ModelSpec
from cxr.process.progress import logger
from cxr.stages.inputs import pixels_of
from cxr.stages.seen_patients import gaps_in_the_check, seen_by
from cxr.study import Study


class _Stacked:
    """Two arrays of pictures as one, without a copy of either."""

    def __init__(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> None:
        self._first, self._second = first, second

    def __getitem__(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        count = len(self._first)
        return np.array([self._first[row] if row < count else self._second[row - count] for row in rows])


def with_what_was_seen(
    study: Study, spec: ModelSpec, cases: pd.DataFrame, pixels: NDArray[np.uint8], own_rows: NDArray[np.int64]
) -> pd.DataFrame:
    """Adds `group`, `seen_picture` and `seen_patient`. An export may give an old image new bytes and a new id."""
    key, own = StudyKey(study.key), Records.read(study.raw).images.drop_duplicates("sha256")
    own = own[key.recognises(own[["sha256"]], spec.seen)]
    own = own[np.array([(study.root / path).is_file() for path in own["path"]], bool)]
    stored, rows = pixels_of(study, own)
    count, pictures = len(cases), list(cases["picture"])
    pairs = near_duplicates(_Stacked(pixels, stored), np.append(own_rows, len(pixels) + rows), new=count)

    links = [
        [f"picture:{pictures[first]}", f"picture:{pictures[second]}"] for first, second, _ in pairs if second < count
    ]
    copied = np.isin(np.arange(count), [first for first, second, _ in pairs if first < count <= second])
    cases = cases.assign(group=patient_groups(cases, links))
    models: list[ModelSpec | Ancestor] = [spec, *spec.ancestors]
    unnamed = cases.assign(patient="", exam="", group=cases.index)
    for gap in gaps_in_the_check(study, spec.ancestors).values():
        logger.warning(gap)
    seen_picture = seen_by(study, models, unnamed) | copied
    seen = seen_picture | seen_by(study, models, cases)
    return cases.assign(seen_picture=seen_picture, seen_patient=seen.groupby(cases["group"]).transform("any"))
