"""What runs a model's networks. torch defines them and serves a GPU. On a CPU, ONNX Runtime is faster."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[Any]]


class Outputs(NamedTuple):
    """Each has a row for each image."""

    logits: NDArray[np.float32]  # (images, members, outputs)
    features: NDArray[np.float32]  # the members', side by side
    refusals: NDArray[np.int64]
    guard_logit: NDArray[np.float32]  # for the self-check


Engine = Callable[[NDArray[np.uint8]], Outputs]
