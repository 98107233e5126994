"""Time and private memory of ingest, validate and split, at 6,000 and 60,000 synthetic images. Linux only.

python benchmarks/data_scale.py SCRATCH_FOLDER [SIZE...]
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from joblib import Parallel, delayed

from cxr.imaging.phantoms import SITES, draw_phantom, save_phantom
from cxr.process.environment import with_own_commands


def draw(folder: Path, numbers: range) -> None:
    for number in numbers:
        diseased = number % 2 == 1
        pixels = draw_phantom(number, 0, diseased, SITES[number // 2 % 2])
        save_phantom(pixels, folder / ("pneumonia" if diseased else "normal") / f"{number}.png")


def private_bytes(process: psutil.Process) -> int:
    """Anonymous memory of the process and its children. The mapped pixel store is the kernel's to drop."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            memory = member.memory_info()
            total += memory.rss - memory.shared
    return total


def measure(folder: Path, *words: object) -> tuple[float, float]:
    """Seconds and peak gigabytes."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([*map(str, words)], cwd=folder, env=with_own_commands(), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, private_bytes(process))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{words} failed")
    return time.perf_counter() - started, peak / 1e9


def main(scratch: Path, sizes: list[int]) -> None:
    totals = []
    for size in sizes:
        images, study = scratch / f"images-{size}", scratch / f"study-{size}"
        if not images.exists():
            Parallel(-1)(delayed(draw)(images, range(start, size, 20)) for start in range(20))
        measure(scratch, "cxr", "init", study, "--preset", "pneumonia")
        results = {"data add": measure(study, "cxr", "data", "add", images)}
        results |= {stage: measure(study, "dvc", "repro", "-s", stage) for stage in ("ingest", "validate", "split")}
        for step, (seconds, peak) in results.items():
            print(f"{size:>7,} images  {step:<9}{seconds:7.1f} s {peak:6.2f} GB", flush=True)
        totals.append(sum(seconds for step, (seconds, _) in results.items() if step != "data add"))
    print(
        "ingest, validate and split:",
        ", ".join(f"{total:.0f} s" for total in totals),
        f"({totals[-1] / totals[0]:.1f} times)",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), [int(size) for size in sys.argv[2:]] or [6_000, 60_000])
