"""`cxr schedule` with its own Prefect server, and a webhook on loopback."""

import json
import signal
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import pytest
from processes import free_port, running
from studies import PLANTED_NAME, admit, champions, command, copied, reopened, write

from cxr.process.environment import with_own_commands
from cxr.services.password import credentials
from cxr.study.schedule_state import ScheduleRecord, schedule_state, sole_scheduler, write_record

pytestmark = pytest.mark.long


@pytest.fixture
def webhook():
    notices = []

    class Listener(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", notices
        server.shutdown()


def test_a_schedule_takes_the_inbox_retries_notifies_and_ends_early(ward, webhook, tmp_path):
    address, notices = webhook
    settings = ["settle_seconds=0", "push=vault", "notify=custom-webhook/board", "retry_seconds=[3, 3]"]
    study = reopened(copied(ward, tmp_path), *(f"automation.{setting}" for setting in settings))
    vault = write(tmp_path / "vault", "not yet a folder")
    command(study.root, "dvc", "remote", "add", "vault", vault)
    command(study.root, "dvc", "remote", "add", "--default", "unnamed", tmp_path / "unnamed")
    admit(study.inbox / f"{PLANTED_NAME} april", range(100, 130), gamma=2.2)

    assert schedule_state(study) is None
    auth_string = credentials(study)
    port, due = free_port(), datetime.now(UTC) + timedelta(seconds=40)
    api, cron = f"http://127.0.0.1:{port}/api", f"{due.minute} {due.hour} * * * {due.second}"
    quick = with_own_commands() | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    with (
        running(
            study.root, "cxr", "schedule", "--cron", cron, "--timezone", "UTC", "--prefect-port", port, env=quick
        ) as schedule,
        httpx.Client(base_url=api, auth=tuple(auth_string.split(":")), trust_env=False, timeout=60) as prefect,
    ):
        schedule.until("Stop with Ctrl-C")
        assert "no such notification block" in schedule.text
        assert "Sign in with admin:PASSWORD" in schedule.text
        assert schedule_state(study).startswith(f"running: '{cron}' UTC, no run yet")
        message = {"subject": "{{subject}}", "body": "{{body}}"}
        make_block = (
            "from prefect.blocks.notifications import CustomWebhookNotificationBlock as Hook;"
            f"Hook(name='board', url='{address}', json_data={message}).save('board')"
        )
        with running(
            tmp_path,
            sys.executable,
            "-c",
            make_block,
            env=quick | {"PREFECT_API_URL": api, "PREFECT_API_AUTH_STRING": auth_string, "PREFECT_HOME": str(tmp_path)},
        ) as made:
            made.finish(0)

        def ask(method, path, **body):
            """Prefect's own client also tries again when SQLite is busy."""
            while (reply := prefect.request(method, path, **body)).status_code == 503:
                time.sleep(0.5)
            return reply.raise_for_status().json()

        def start(flow, **body):
            deployment = ask("GET", f"/deployments/name/{flow}/cxr-pneumonia")["id"]
            return ask("POST", f"/deployments/{deployment}/create_flow_run", json=body)["id"]

        def state(run):
            time.sleep(1)
            now = ask("GET", f"/flow_runs/{run}")["state"]
            return now["name"] if now["type"] in ("COMPLETED", "FAILED", "CRASHED") else None

        schedule.until("[validate]")
        overlapping = start("cxr-retrain")
        schedule.until("push will be tried again")
        vault.unlink()
        assert schedule.until(lambda: state(overlapping)) == "Unchanged"
        assert schedule.text.count("[ingest]") == 1
        assert champions(study) == ([1], {"champion": 1, "challenger": 2})
        assert (len(list(vault.glob("files/md5/*/*"))) > 80, (tmp_path / "unnamed").exists()) == (True, False)

        reopened(study, "data.min_patients=1000")
        failing = start("cxr-retrain")
        assert schedule.until(lambda: state(failing)) == "Failed"
        schedule.until("error: The data failed validation")
        assert schedule.text.count("will be tried again") == 1
        schedule.until(lambda: "(Failed), next due" in schedule_state(study))
        assert "already serves" in command(study.root, "cxr", "schedule", "--cron", cron, status=1).stderr
        watching = start("cxr-monitor")
        assert schedule.until(lambda: state(watching)) == "Completed"
        assert ask("GET", "/deployments/name/cxr-review/cxr-pneumonia")["status"] == "READY"
        later = {"type": "SCHEDULED", "state_details": {"scheduled_time": (due + timedelta(days=1)).isoformat()}}
        originals = start("cxr-retrain", state=later)
        schedule.stop(signal.SIGKILL)
        assert schedule_state(study).startswith("STOPPED since")

        with running(
            copied(study, tmp_path / "copy").root, "cxr", "schedule", "--cron", cron, "--prefect-port", port
        ) as copy:
            copy.until("Stop with Ctrl-C")
            assert (prefect.get(f"/flow_runs/{originals}").status_code, state(failing)) == (404, "Failed")
            assert copy.stop(signal.SIGTERM) == 0

    assert [notice["subject"].removeprefix("cxr-pneumonia: ") for notice in notices] == [
        "drift under version 1",
        "version 2 waits for review",
        "retraining failed",
        "drift under version 1",
        "the schedule has stopped",
    ]
    assert PLANTED_NAME not in json.dumps(notices)
    assert not [file for file in study.local.glob("prefect/*.db*") if PLANTED_NAME.encode() in file.read_bytes()]


def test_a_served_schedule_is_overdue_unless_its_run_is_under_way(new_study):
    study, yesterday = new_study(), datetime.now(UTC) - timedelta(days=1)
    write_record(study, ScheduleRecord(cron="0 2 * * *", timezone="UTC", next_due=yesterday))
    with sole_scheduler(study):
        assert schedule_state(study).startswith("OVERDUE since")
        with reopened(study).exclusively():
            assert schedule_state(study).startswith("running")
    assert schedule_state(study).endswith("delete .cxr/schedule.json")
    (study.root / ".cxr/schedule.json").unlink()
    assert schedule_state(study) is None


def test_a_bad_schedule_is_refused(new_study):
    root = new_study().root
    assert (
        "five fields"
        in command(root, "cxr", "schedule", "--cron", "monthly", "--prefect-port", free_port(), status=1).stderr
    )
    assert (
        "Europe/Paris"
        in command(root, "cxr", "schedule", "--cron", "0 2 1 * *", "--timezone", "Paris", status=2).stderr
    )


def test_an_automatic_promotion_is_announced_until_it_gets_through_and_then_never(new_study, monkeypatch):
    from cxr.flows import notices

    study, subjects = new_study(), []
    monkeypatch.setattr(notices, "notify", lambda _, subject, __: subjects.append(subject) or len(subjects) > 1)
    monkeypatch.setattr(notices, "verdict_sentence", lambda _: "")
    review = SimpleNamespace(version=3, synthetic=False, judgement=SimpleNamespace(verdict="pass"))
    promotion = SimpleNamespace(number=1)
    study.local.mkdir(exist_ok=True)
    notices.untold(study, promotion).touch()
    assert [notices.announce_outcome(study, review, promotion) for _ in range(3)] == [False, True, True]
    assert subjects == ["version 3 is the new champion"] * 2
