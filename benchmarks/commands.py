"""The commands, beside those of another commit: python benchmarks/commands.py SCRATCH COMMIT [GROUP...]

The groups are `model`, `data` and `demo`. Both sides use this environment's libraries, take turns, and work on the
same synthetic images. CPU seconds include every child process.
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from cxr.imaging.phantoms import draw_phantom, save_phantom
from cxr.process.environment import with_own_commands

CHECKOUT = Path(__file__).resolve().parents[1]
times: dict[str, dict[tuple[str, str], list[float]]] = defaultdict(lambda: defaultdict(list))


class Side:
    """One commit's cxr, or without a commit this checkout's."""

    def __init__(self, scratch: Path, commit: str | None) -> None:
        self.name = commit or "today"
        self.folder = scratch / self.name
        source = tree = self.folder / "source"
        shutil.rmtree(source, ignore_errors=True)
        source.mkdir(parents=True)
        if commit:
            archive = subprocess.check_output(["git", "archive", commit, "cxr", "flows"], cwd=CHECKOUT)
            subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
        else:
            tree = CHECKOUT
            shutil.copytree(tree / "cxr", source / "cxr")
        shutil.copytree(tree / "flows", source / "cxr/flows")
        subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)
        self._environment = with_own_commands() | {"PYTHONPATH": str(source)}

    def start(self, study: str, preset: str) -> None:
        shutil.rmtree(self.folder / study, ignore_errors=True)
        self.cxr(".", "init", study, "--preset", preset)

    def cxr(self, study: str, *arguments: object) -> None:
        command = ["cxr", *map(str, arguments)]
        with (self.folder / "log").open("a") as log:
            subprocess.run(command, cwd=self.folder / study, env=self._environment, stdout=log, stderr=log, check=True)

    @contextmanager
    def timing(self, work: str) -> Iterator[None]:
        wall, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        yield
        times[work]["wall", self.name].append(time.perf_counter() - wall)
        times[work]["CPU", self.name].append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu)


def images(scratch: Path, patients: range) -> Path:
    folder = scratch / f"images-{patients.start}-{patients.stop}"
    for patient in patients if not folder.exists() else ():
        file = folder / ("NORMAL", "PNEUMONIA")[patient % 2] / f"p{patient}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        save_phantom(draw_phantom(patient, 0, diseased=bool(patient % 2)), file)
    return folder


def model(scratch: Path, sides: list[Side]) -> None:
    folder = images(scratch, range(1200))
    for side in sides:
        side.start("model", "pneumonia")
        side.cxr("model", "data", "add", folder)
        one_network = ["-S", "split.folds=1"] * ("folds: auto" in (side.folder / "model/params.yaml").read_text())
        side.cxr("model", "run", "-S", "train.epochs=1", *one_network)
    commands = {
        "predict, one image": ["predict", folder / "NORMAL/p0.png", "--model", 1],
        "status": ["status"],
        "run, with nothing to do": ["run"],
    }
    for work, arguments in commands.items():
        for side in 3 * sides:
            with side.timing(work):
                side.cxr("model", *arguments)
    for value in (0.3, 0.7):
        for side in sides:
            with side.timing("run, after a new threshold"):
                side.cxr("model", "run", "-S", "threshold.method=fixed", "-S", f"threshold.value={value}")


def data(scratch: Path, sides: list[Side]) -> None:
    first, rest, few = (images(scratch, own) for own in (range(1000), range(1000, 10_000), range(10_000, 10_010)))
    for side in sides:
        side.start("data", "pneumonia")
        side.cxr("data", "data", "add", first)
        with side.timing("run to split, on 1,000"):
            side.cxr("data", "run", "--until", "split")
        side.cxr("data", "data", "add", rest)
        side.cxr("data", "run", "--until", "split")
        with side.timing("add 10 to 10,000, and run to split"):
            side.cxr("data", "data", "add", few)
            side.cxr("data", "run", "--until", "split")


def demo(scratch: Path, sides: list[Side]) -> None:
    def run(side: Side, work: str) -> None:
        with side.timing(work):
            side.start("demo", "demo")
            side.cxr("demo", "run")

    for side in sides:
        run(side, "demo")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            for side in sides:
                run(side, "demo, with one core busy")
        finally:
            busy.kill()


GROUPS: dict[str, Callable[[Path, list[Side]], None]] = {"model": model, "data": data, "demo": demo}

if __name__ == "__main__":
    scratch, commit = Path(sys.argv[1]).resolve(), sys.argv[2]
    sides = [Side(scratch, commit), Side(scratch, None)]
    for group in sys.argv[3:] or GROUPS:
        GROUPS[group](scratch, sides)
    table = pd.DataFrame(times).map(lambda runs: pd.Series(runs).median()).T
    for kind in ("wall", "CPU"):
        table[kind, "gain"] = table[kind, commit] / table[kind, "today"]
    print(f"Median seconds, on {os.cpu_count()} cores\n{table.sort_index(axis=1).round(2).to_string()}")
