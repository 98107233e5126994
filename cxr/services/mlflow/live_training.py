"""A training's runs while it is under way. `tracking` completes them from the files that it leaves."""

import shutil
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

import psutil

from cxr.files import file_digest, value_digest
from cxr.process.progress_log import ProgressLog
from cxr.study import Study, artifacts

SECONDS = 5  # between two looks at the log


@contextmanager
def shown_live(study: Study) -> Iterator[None]:
    study.training_log.unlink(missing_ok=True)
    ended, status = threading.Event(), "KILLED"
    follower = threading.Thread(target=_follow, args=(study, ended), daemon=True)
    follower.start()
    try:
        yield
        ProgressLog(study.training_log).note(fits=file_digest(artifacts.FITS.at(study)))
        status = ""
    except Exception:
        status = "FAILED"
        raise
    finally:
        ended.set()
        follower.join(SECONDS if status else None)
        if status and not follower.is_alive():
            with suppress(Exception):
                end_unfinished(study, status)


def live_facts(study: Study, recipe: str) -> tuple[str | None, int | None, int | None]:
    """Its run, and when it started and ended, if the log is of the training that made today's outputs."""
    entries = ProgressLog(study.training_log).entries()
    if file_digest(artifacts.FITS.at(study)) not in {entry.get("fits") for entry in entries}:
        return None, None, None
    own = [entry for entry in entries if entry["recipe"] == recipe]
    times = [entry["time"] for entry in own if "run" not in entry]
    return (
        next((entry["run"] for entry in own if "run" in entry), None),
        min(times, default=None),
        max(times, default=None),
    )


def end_unfinished(study: Study, status: str) -> None:
    from cxr.services.mlflow.runs import Runs

    with Runs.of(study) as runs:
        for run in runs.with_status("RUNNING", kind="training", live=_owner(study)):
            runs.client.set_terminated(run.info.run_id, status)


def _owner(study: Study) -> str:
    """Another copy of the study may be training into the same store."""
    return value_digest([socket.gethostname(), str(study.root)])[:12]


def _follow(study: Study, ended: threading.Event) -> None:
    # Each artifact store has errors of its own, and the files are the truth. A short training is copied at its end.
    with suppress(Exception):
        if ended.wait(SECONDS):
            return
        from cxr.services.mlflow.runs import Runs

        end_unfinished(study, "KILLED")
        log, read, run_ids = ProgressLog(study.training_log), 0, dict[str, str]()
        synthetic = bool((artifacts.DEVELOPMENT.read(study)["synthetic"] != "").any())
        with Runs.of(study) as runs:
            for step in count():
                entries = log.entries()
                for entry in (entry for entry in entries[read:] if entry["recipe"]):
                    if (recipe := entry["recipe"]) not in run_ids:
                        tags = {"kind": "training", "recipe": recipe, "synthetic": synthetic, "live": _owner(study)}
                        run_ids[recipe] = runs.start(recipe, entry["time"], tags)
                        ProgressLog(log.file, recipe).note(run=run_ids[recipe])
                    curve = [
                        (f"epoch.{name}", value, entry["epoch"]) for name, value in entry.get("figures", {}).items()
                    ]
                    runs.log(run_ids[recipe], {}, curve, {})
                read = len(entries)
                if working := [entry["recipe"] for entry in entries if entry["recipe"] and "run" not in entry]:
                    runs.log(
                        run_ids[working[-1]], {}, [(f"system/{name}", own, step) for name, own in _use().items()], {}
                    )
                if ended.wait(SECONDS):
                    return


def _use() -> dict[str, float]:
    """Of this host, under the names that MLflow shows as system metrics."""
    use = {"cpu_utilization_percentage": psutil.cpu_percent()}
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=index,utilization.gpu,memory.used", "--format=csv,noheader,nounits"]
        with suppress(ValueError, subprocess.SubprocessError):
            for line in subprocess.check_output(query, text=True, timeout=SECONDS).splitlines():
                index, busy, megabytes = line.split(",")
                use[f"gpu_{index}_memory_usage_megabytes"] = float(megabytes)
                use[f"gpu_{index}_utilization_percentage"] = float(busy)
    return use
