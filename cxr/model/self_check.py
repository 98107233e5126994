"""A model's answers for one stored synthetic image, by which a changed library shows."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cxr.errors import CxrError
from cxr.files import file_digest
from cxr.imaging.reader import decode, to_square
from cxr.model.engines import Engine
from cxr.model.folder import ModelSpec, Preprocessing, SelfCheck

TOLERANCE = 4e-3  # of a calibrated logit, which is at most 0.001 of a probability
ROUNDING = 1e-5  # by which float32 may differ between processors


def pixels_of(image: Path | bytes, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    return to_square(decode(image, preprocessing.reader).pixels, preprocessing.stored_side)[None]


def answers(engine: Engine, image: Path, preprocessing: Preprocessing) -> SelfCheck:
    outputs = engine(pixels_of(image, preprocessing))
    logits, guard_logit = outputs.logits[0].mean(0).tolist(), outputs.guard_logit.item()
    return SelfCheck(sha256=file_digest(image), logits=logits, guard_logit=guard_logit)


def require_same(engine: Engine, image: bytes, spec: ModelSpec) -> None:
    """A steep calibration magnifies a small change."""
    if spec.self_check is None:
        return
    now, slopes = (
        engine(pixels_of(image, spec.preprocessing)),
        {at.output: at.calibration.slope for at in spec.findings},
    )
    found = [*now.logits[0].mean(0), now.guard_logit.item()]
    for at, (logit, expected) in enumerate(
        zip(found, [*spec.self_check.logits, spec.self_check.guard_logit], strict=True)
    ):
        if not math.isclose(
            logit, expected, rel_tol=1e-4, abs_tol=max(TOLERANCE / max(1, slopes.get(at, 1)), ROUNDING)
        ):
            raise changed(f"its stored test image gives a logit of {logit:.5f}, and gave {expected:.5f}")


def changed(how: str) -> CxrError:
    return CxrError(
        f"This model no longer answers as it did when it was made: {how}. A library has probably changed. "
        "Install the versions in its MLflow model's requirements.txt, or train and review a new model: cxr run"
    )
