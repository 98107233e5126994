"""Running a step as fast as the device allows, and within its memory."""

import gc
import warnings
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from cxr.networks.devices import is_out_of_memory
from cxr.process.progress import logger

EAGER_STEPS = 3  # cuDNN chooses its algorithms and the optimiser makes its state before anything is recorded
Result = TypeVar("Result")


class Replayed:
    """On CUDA, records a step of fixed shapes as a graph, so that its kernels cost one launch.

    Elsewhere it just runs the step, as it does one that cannot be recorded.
    """

    def __init__(self, step: Callable[..., None], may_record: bool = True) -> None:
        self._step, self._may_record = step, may_record
        self._calls = 0
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> None:
        if not (inputs[0].is_cuda and self._may_record):
            self._step(*inputs)
            return
        with torch.cuda.device(inputs[0].device):
            if self._calls == 0:
                self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            if self._calls < EAGER_STEPS:
                self._warm_up(inputs)
            else:
                self._replay(inputs)
        self._calls += 1

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            waited = _waits_for_the_gpu(lambda: self._step(*inputs))
        torch.cuda.current_stream().wait_stream(self._stream)
        # The first steps may wait as they set things up. A recording that fails leaves CUDA's random stream unusable.
        self._may_record = not (waited and self._calls == EAGER_STEPS - 1)

    def _replay(self, inputs: tuple[Tensor, ...]) -> None:
        if not self._inputs:
            self._inputs = [tensor.clone() for tensor in inputs]
            gc.collect()  # an old graph that is freed during a recording would spoil it
            # Another thread may pin the next batch meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._step(*self._inputs)
        for recorded, tensor in zip(self._inputs, inputs, strict=True):
            recorded.copy_(tensor)
        self._graph.replay()


def _waits_for_the_gpu(work: Callable[[], None]) -> bool:
    """As a copy from the host does, which no graph can hold."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as warned:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing CUDA operation" in str(warning.message) for warning in warned)


class MicroBatch:
    """How many images go through the network at once. It halves whenever the GPU runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def retrying(self, work: Callable[[], Result]) -> Result:
        while True:
            try:
                return work()
            except RuntimeError as error:
                if self.size == 1 or not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback holds the failed attempt's tensors.
            self.size = (self.size + 1) // 2
            torch.cuda.empty_cache()
            logger.info(f"Out of memory: going on with {self.size} images at a time")
