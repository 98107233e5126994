"""A model's answers for one stored synthetic image, by which a changed library shows."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from cxr.errors import CxrError
from cxr.models import Classifier
from cxr.models.guard import Guard
from cxr.models.preprocessing import examined

TOLERANCE = 4e-3  # of a calibrated logit, which is at most 0.001 of a probability
ROUNDING = 1e-5  # by which float32 may differ between processors


def answers(network: Classifier, guard: Guard, pixels: NDArray[np.uint8]) -> dict[str, float]:
    batch = torch.from_numpy(pixels[None])
    logits, _ = examined(network, batch.to(next(network.parameters()).device))
    return {"logit": logits.item(), "guard_logit": guard.logits(batch)[0, 0, 0].item()}


def require_same(now: dict[str, float], then: dict[str, float], slope: float) -> None:
    """A steep calibration magnifies a small change."""
    for name, gain in {"logit": max(1, slope), "guard_logit": 1}.items():
        if not math.isclose(now[name], then[name], rel_tol=1e-4, abs_tol=max(TOLERANCE / gain, ROUNDING)):
            raise changed(f"its stored test image gives a logit of {now[name]:.5f}, and gave {then[name]:.5f}")


def changed(how: str) -> CxrError:
    return CxrError(
        f"This model no longer answers as it did when it was made: {how}. A library has probably changed. "
        "Install the versions in its MLflow model's requirements.txt, or train and review a new model: cxr run"
    )
