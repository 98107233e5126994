"""Servers that cxr starts on loopback, and ends again."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from cxr.environment import with_own_commands
from cxr.errors import CxrError

HOST = "127.0.0.1"
START_SECONDS = 180


@contextmanager
def python_server(
    name: str, arguments: list[str], port: int, health: str, log: Path, environment: Mapping[str, str]
) -> Iterator[str]:
    """Runs `python -m ARGUMENTS --host --port`, and yields its address once `health` answers."""
    with socket.socket() as probe:
        if probe.connect_ex((HOST, port)) == 0:
            raise CxrError(f"Port {port} is in use. Choose another with --{name.lower()}-port.")
    address = f"http://{HOST}:{port}"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments, "--host", HOST, "--port", str(port)],
            env=with_own_commands() | dict(environment),
            cwd=log.parent,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(address + health):
            if process.poll() is not None or time.monotonic() > deadline:
                raise CxrError(f"The {name} server did not start. Its log is {log}.")
            time.sleep(0.2)
        yield address
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False
