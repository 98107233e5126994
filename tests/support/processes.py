"""Starting, watching and ending real processes."""

import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from cxr.process.environment import with_own_commands

LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def works(*words):
    with suppress(FileNotFoundError):
        return subprocess.run(words, capture_output=True).returncode == 0
    return False


def require(*words):
    if not works(*words):
        pytest.skip(f"this machine cannot run: {' '.join(words)}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, seconds=300, explain=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)
    return result


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Running:
    """A command in a process group of its own, as a terminal starts one."""

    def __init__(self, folder, words, **options):
        self.text = ""
        self.process = subprocess.Popen(
            [*map(str, words)],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
            **{"env": with_own_commands(), **options},
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.text += line

    def until(self, condition):
        def met():
            result = condition in self.text if isinstance(condition, str) else condition()
            assert result or self._reader.is_alive(), self.text
            return result

        return eventually(met, explain=lambda: self.text)

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, how):
        """`kill -9` reaches only the command itself, and Ctrl-C its whole group. No child may be left."""
        children = self.children()
        (os.kill if how == signal.SIGKILL else os.killpg)(self.process.pid, how)
        status = self.process.wait(60)
        eventually(lambda: not any(map(is_alive, children)), 30, lambda: [c.cmdline() for c in children if is_alive(c)])
        self._reader.join(30)
        return status

    def finish(self, status):
        self.process.wait(400)
        self._reader.join(30)
        assert (self.process.returncode, "Traceback" in self.text) == (status, False), self.text
        return self.text


@contextmanager
def running(folder, *words, **options):
    command = Running(folder, words, **options)
    try:
        yield command
    finally:
        if command.process.poll() is None:
            for process in [*command.children(), command.process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            command.process.wait()
