"""Drawing inputs for a study, and running it."""

import importlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import traceback
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil
from dicom_files import write_dicom
from PIL import Image
from processes import LOOPBACK_ONLY, running, works

from cxr import versions
from cxr.files import read_csv
from cxr.imaging.phantoms import draw_phantom
from cxr.intake.changes import add_images
from cxr.intake.new_study import create_study
from cxr.process.environment import with_own_commands
from cxr.promotion.decision_log import reconciled_log
from cxr.services.mlflow.registry import Registry
from cxr.study import Study, artifacts
from cxr.study.params import edit_settings

PLANTED_NAME, PLANTED_ID = "Plantedname", "PLANTEDID"
STAGES = "ingest", "validate", "split", "train", "calibrate", "evaluate"
QUICK = "train.epochs=1", "train.precision=fp32", "train.device=cpu", "split.folds=2", "threshold.sensitivity=0.8"
RELEASES = sorted((Path(__file__).parents[1] / "released").glob("*.tar.xz"))


@cache
def chest(number):
    return draw_phantom(number, 0, diseased=False)


def draw(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(chest(number)).save(path)
    return path


def draw_classes(folder, numbers):
    """Odd numbers have pneumonia."""
    for number in numbers:
        draw(folder / ("PNEUMONIA" if number % 2 else "NORMAL") / f"p{number}.png", number)
    return folder


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def reopened(study, *settings):
    if settings:
        edit_settings(study.params, settings)
    return Study(study.root)


def run_stages(study, *names):
    """In this process and without DVC, which is much quicker."""
    with patch("cxr.guard.training.STEPS", 4) if "train" in names else nullcontext():
        for name in names:
            importlib.import_module(f"cxr.stages.{name}").run(study)


def by_source(frame):
    return frame.set_index(frame["path"].str.replace(r"^data/raw/batch-\d+/", "", regex=True).rename(None))


def manifest_of(study):
    run_stages(study, "ingest")
    return by_source(artifacts.MANIFEST.read(study))


def output(study, name):
    return by_source(read_csv(study.outputs / name))


def command(folder, *words, status=0, errors=None):
    """Runs `cxr`, `dvc` or `git` as a user would."""
    result = subprocess.run(
        [*map(str, words)], cwd=folder, env=with_own_commands(), capture_output=True, text=True, errors=errors
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def json_of(folder, *words):
    return json.loads(command(folder, *words, "--json").stdout)


def python_says(folder, code):
    return command(folder, sys.executable, "-c", code).stdout.strip()


def commit(folder):
    command(folder, "git", "add", "--all")
    command(
        folder,
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "commit",
        "--allow-empty",
        "-qm",
        "Record the run",
    )


def copied(study, folder):
    return Study(shutil.copytree(study.root, folder / "a study é", symlinks=True))


def unpacked(release, folder):
    with tarfile.open(release) as tar:
        tar.extractall(folder / "study", filter="data")
    return Study(folder / "study")


def installed_copy(folder, monkeypatch):
    """Another installation of cxr, for a test to change. Commands use it from now on."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(versions.__file__).parent, folder / "installed/cxr", ignore=ignored)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(package.parent), os.environ.get("PYTHONPATH", "")]))
    return package


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def champions(study):
    with Registry.of(study) as registry:
        return reconciled_log(study, registry).champions, registry.aliases()


def admit(folder, numbers, gamma=1.0):
    """DICOM files and their worksheet. Odd numbers have pneumonia."""
    folder.mkdir(parents=True)
    rows = []
    for number in numbers:
        patient, name = f"{PLANTED_ID}{number}", f"{PLANTED_NAME}_{PLANTED_ID}{number}.dcm"
        pixels = (255 * (chest(number) / 255) ** gamma).astype("uint8")
        write_dicom(folder / name, pixels, PatientName=f"{PLANTED_NAME}^A", PatientID=patient)
        rows.append(f"{name},{'pneumonia' if number % 2 else 'normal'},{PLANTED_NAME} {patient}")
    return write(folder / "worksheet.csv", "file,label,remarks", *rows)


@contextmanager
def served(study, *options):
    """Yields a function that posts to `cxr serve`."""
    with running(study.root, "cxr", "serve", "--port", 0, *options) as server:
        address = server.until(lambda: re.search(r"Serving version 1 at (http://127\.0\.0\.1:\S+)\n", server.text))[1]
        assert {link.laddr.ip for link in psutil.Process(server.process.pid).net_connections()} == {"127.0.0.1"}
        with httpx.Client(trust_env=False, timeout=120, headers={"Content-Type": "application/json"}) as client:
            yield partial(client.post, address)
        server.stop(signal.SIGINT)


def holders(folder, *traces):
    """The files that hold any of these bytes, or have them in their path."""
    files = [file for file in folder.rglob("*") if file.is_file() and not file.is_symlink()]
    return [
        file for file in files if any(trace in bytes(file.relative_to(folder)) + file.read_bytes() for trace in traces)
    ]


def killed_at(step, study, work):
    """Does `work(study)` in a child that dies, with no cleaning up, before its `step`th change to a file.

    Returns whether it got that far.
    """
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return status == 9
    steps = itertools.count(1)

    def die(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir") and next(steps) == step:
            os._exit(9)

    try:
        sys.addaudithook(die)
        work(Study(study.root))  # a lock cannot be inherited
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def traced(log):
    """Words that run a command with loopback only and record its connections, or none where that cannot be done."""
    calls = "--trace=connect,sendto,sendmsg,sendmmsg,execve"
    words = [*LOOPBACK_ONLY, "strace", "--follow-forks", "--seccomp-bpf", calls, f"--output={log}"]
    return words if works(*words, "true") else []


def study_of(folder, patients, *settings, visit=0):
    """Odd patients have pneumonia, and every third has a mass. Each `visit` has other pictures."""
    rows = []
    for patient in patients:
        pixels = draw_phantom(1000 * visit + patient, 0, patient % 2 == 1)
        Image.fromarray(pixels).save(write(folder / f"images/{patient}.png"), compress_level=0)
        label = "|".join(["mass"] * (patient % 3 == 0) + ["pneumonia"] * (patient % 2)) or "normal"
        rows.append(f"{patient}.png,{label},p{patient}")
    study = reopened(create_study(folder / "study", "pneumonia"), *QUICK, *settings)
    add_images(study, folder / "images", write(folder / "labels.csv", "file,label,patient", *rows))
    return study
