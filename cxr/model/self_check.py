"""A model's answers for one stored synthetic image, by which a changed library shows."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from cxr.errors import CxrError
from cxr.files import file_digest
from cxr.guard.network import Guard
from cxr.guard.verdict import Shrink
from cxr.imaging.reader import decode, to_square
from cxr.model.folder import Preprocessing, SelfCheck
from cxr.networks.classifier import Classifier
from cxr.networks.preprocessing import logits_and_features

TOLERANCE = 4e-3  # of a calibrated logit, which is at most 0.001 of a probability
ROUNDING = 1e-5  # by which float32 may differ between processors


def answers(members: Sequence[Classifier], guard: Guard, image: Path, preprocessing: Preprocessing) -> SelfCheck:
    batch = torch.from_numpy(to_square(decode(image, preprocessing.reader).pixels, preprocessing.stored_side)[None])
    logits, _ = logits_and_features(members, batch.to(next(members[0].parameters()).device))
    guard_logit = guard.logits(Shrink(preprocessing.stored_side)(batch))[0, 0, 0].item()
    return SelfCheck(sha256=file_digest(image), logits=logits.mean(0)[0].tolist(), guard_logit=guard_logit)


def require_same(now: SelfCheck, then: SelfCheck, slopes: list[float]) -> None:
    """A steep calibration magnifies a small change."""
    compared = [*zip(now.logits, then.logits, slopes, strict=True), (now.guard_logit, then.guard_logit, 1)]
    for logit, expected, slope in compared:
        if not math.isclose(logit, expected, rel_tol=1e-4, abs_tol=max(TOLERANCE / max(1, slope), ROUNDING)):
            raise changed(f"its stored test image gives a logit of {logit:.5f}, and gave {expected:.5f}")


def changed(how: str) -> CxrError:
    return CxrError(
        f"This model no longer answers as it did when it was made: {how}. A library has probably changed. "
        "Install the versions in its MLflow model's requirements.txt, or train and review a new model: cxr run"
    )
