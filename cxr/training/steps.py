"""Running a step as fast as the device allows, and within its memory."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from cxr.process.progress import logger

EAGER_STEPS = 3  # cuDNN chooses its algorithms and the optimiser makes its state before anything is recorded
Result = TypeVar("Result")


class Replayed:
    """On CUDA, records a step of fixed shapes as a graph, so that its kernels cost one launch. Elsewhere, runs it."""

    def __init__(self, step: Callable[..., None]) -> None:
        self._step = step
        self._calls = 0
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> None:
        if not inputs[0].is_cuda:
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
            self._step(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)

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


class MicroBatch:
    """How many images go through the network at once. It halves whenever the GPU runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def retrying(self, work: Callable[[], Result]) -> Result:
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if self.size == 1:
                    raise
            # Outside the handler, whose traceback holds the failed attempt's tensors.
            self.size = (self.size + 1) // 2
            torch.cuda.empty_cache()
            logger.info(f"Out of memory: going on with {self.size} images at a time")
