"""Servers that cxr starts on loopback, and ends again."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from cxr.errors import CxrError
from cxr.process.end_with_parent import before_exec
from cxr.process.environment import with_own_commands

HOST = "127.0.0.1"
START_SECONDS = 180


@dataclass(frozen=True)
class Server:
    name: str
    address: str
    process: subprocess.Popen[bytes]
    log: Path

    def wait_until_it_answers(self, path: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False) as client:
            while self.process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if client.get(self.address + path).is_success:
                        return
                time.sleep(0.1)
        raise CxrError(f"The {self.name} server did not start. Its log is {self.log}.")


@contextmanager
def python_server(
    name: str, arguments: list[str], port: int, logs: Path, environment: Mapping[str, str]
) -> Iterator[Server]:
    """Starts `python -m ARGUMENTS --host --port` without waiting for it. Port 0 means any free one."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise CxrError(f"Port {port} is not free. Choose another with --{name.lower()}-port.") from error
        port = probe.getsockname()[1]
    log = logs / f"{name.lower()}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "cxr.process.garbage_collection", *arguments, "--host", HOST, "--port", str(port)],
            env=with_own_commands() | dict(environment),
            cwd=logs,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=before_exec,
        )
    try:
        yield Server(name, f"http://{HOST}:{port}", process, log)
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
