"""Warm speed in torch and ONNX Runtime, and the cold start and memory of `cxr predict`. Linux only.

python benchmarks/inference_speed.py SCRATCH_FOLDER MODEL_FOLDER...

Warm figures run from stored pixels to the probability, guard included. Memory is measured with the first model.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from radiographs import draw_folder, stored

import cxr
from cxr.model.onnx_export import export_onnx
from cxr.model.predictor import BATCH
from cxr.process.environment import with_own_commands

DISTINCT = 50
SECONDS = 3


def typical_seconds(work: Callable[[], object]) -> float:
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def predict(path: Path, model: Path) -> float:
    """Peak megabytes, by GNU time, since a child of this process would inherit its peak."""
    command = ["time", "--format", "%M", "cxr", "predict", path, "--model", model]
    result = subprocess.run(command, env=with_own_commands(), capture_output=True, check=True, text=True)
    return int(result.stderr.split()[-1]) / 1024


def main(scratch: Path, folders: list[Path]) -> None:
    import onnxruntime  # after cxr, which turns its telemetry off

    files = draw_folder(scratch / "scored", DISTINCT)
    pixels = np.array(stored(files, [], scratch / "pixels").pixels[:BATCH])
    for folder in folders:
        model, options = cxr.load_model(folder), onnxruntime.SessionOptions()
        export_onnx(model, scratch / "model.onnx")
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(scratch / "model.onnx", options)
        print(model.spec.architecture)
        for name, score in {
            "torch": lambda count, model=model: model.score(pixels, np.arange(count)),
            "ONNX Runtime": lambda count, session=session: session.run(None, {"pixels": pixels[:count]}),
        }.items():
            one, many = (typical_seconds(partial(score, count)) for count in (1, BATCH))
            print(f"  {name:13} {1000 * one:6.1f} ms for one image, {BATCH / many:6.1f} images a second")
        print(
            f"  cxr predict on one file, cold: {typical_seconds(partial(predict, files[0], folder)):.1f} s", flush=True
        )

    for count in (1_000, 10_000):
        many = scratch / f"links-{count}"
        many.mkdir(exist_ok=True)
        for link in (link for number in range(count) if not (link := many / f"{number}.jpg").exists()):
            link.hardlink_to(files[int(link.stem) % DISTINCT])
        started = time.perf_counter()
        print(f"{count:,} files: {predict(many, folders[0]):.0f} MB, {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [*map(Path, sys.argv[2:])])
