"""The Prefect server that the flows report to."""

import os
import secrets
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

import httpx
from cxr.flows.database import PrefectDatabase

from cxr.errors import PassingFault
from cxr.process.end_with_parent import end_when
from cxr.services.child_servers import HOST, python_server
from cxr.services.password import USER, credentials, password_file
from cxr.study import Study

_SERVER_OWNER = "CXR_PREFECT_OWNER"  # in the environment, so that a deployment's runs know it too


def until_stopped() -> AbstractContextManager[None]:
    """For a block that serves until Ctrl-C, SIGTERM or the end of its terminal, none of which is a failure."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    return suppress(KeyboardInterrupt)


def is_own_server(study: Study) -> bool:
    return os.environ.get(_SERVER_OWNER) == str(study.root)


def prefect_ui(study: Study) -> str:
    """Its address and how to sign in, inside `prefect_api`."""
    sign_in = f"\n  Sign in with {USER}:PASSWORD, where PASSWORD is in {password_file(study)}"
    return os.environ["PREFECT_API_URL"].removesuffix("/api") + (sign_in if is_own_server(study) else "")


@contextmanager
def prefect_api(study: Study, ui_port: int | None = None) -> Iterator[Callable[[], None]]:
    """The server that PREFECT_API_URL names, or else the study's own for the length of the block.

    Yields a function that waits for it, so that the caller's slow imports can overlap its start. Prefect's
    ephemeral server would start only after them, and loses task records at exit.
    """
    # cxr says itself what is happening. Prefect's log is in its UI.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    if os.environ.get("PREFECT_API_URL"):
        os.environ.setdefault("PREFECT_CLIENT_MAX_RETRIES", "3")  # its own five take minutes for each call
        with _naming_an_outage():
            yield _require_named_server
        return

    study.require_room()
    home = study.local / "prefect"
    home.mkdir(parents=True, exist_ok=True)
    database = PrefectDatabase(home)
    os.environ["PREFECT_HOME"] = str(home)
    os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), HOST]))
    # Without a UI no person signs in, so the password need not outlive the server.
    auth_string = credentials(study) if ui_port else f"{USER}:{secrets.token_hex(16)}"
    settings = {
        "PREFECT_SERVER_API_AUTH_STRING": auth_string,
        # From the server's own folder, since a `%` or `?` in the study's path would name another file.
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{home.name}/{database.file.name}",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(not database.is_migrated),
        "PREFECT_SERVER_UI_ENABLED": str(ui_port is not None),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default any web page may call this server.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{ui_port or 0}",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(ui_port is not None),
    }
    arguments = ["uvicorn", "--factory", "cxr.flows.retrying_app:create_app", "--log-level", "warning"]
    with python_server("Prefect", arguments, ui_port or 0, study.local, settings) as server:
        client_settings = {
            "PREFECT_API_URL": f"{server.address}/api",
            "PREFECT_API_AUTH_STRING": auth_string,
            _SERVER_OWNER: str(study.root),
        }
        os.environ.update(client_settings)

        def wait() -> None:
            from prefect import settings as own

            # Prefect reads the environment only once, and a notebook may start a server for each of several runs.
            held.enter_context(
                own.temporary_settings(
                    {own.PREFECT_API_URL: f"{server.address}/api", own.PREFECT_API_AUTH_STRING: auth_string}
                )
            )
            server.wait_until_it_answers("/api/health")
            database.note_migrated()

        try:
            with _naming_an_outage(), ExitStack() as held:
                yield wait
        finally:
            _send_queued_records()
            for name in client_settings:
                del os.environ[name]


@contextmanager
def _naming_an_outage() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        # At exit Prefect would try each queued event in turn, for minutes.
        deadline = time.monotonic() + 3
        end_when(lambda: time.monotonic() > deadline)
        raise PassingFault(
            f"The Prefect server stopped answering, or refused ({error or type(error).__name__}). What had finished is "
            "kept. Check it and PREFECT_API_AUTH_STRING, or unset PREFECT_API_URL, and try again."
        ) from error


def _require_named_server() -> None:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        client.read_flows(limit=1)  # unlike its health check, this needs the password


def _send_queued_records() -> None:
    """Task states and logs travel in the background, and must arrive while the server is still there."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=10)
