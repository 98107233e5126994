"""The passwords of `cxr ui`, and several studies on one Prefect server."""

import json
import signal
import stat
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from processes import free_port, running
from studies import copied, python_says, reopened
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from cxr.intake.new_study import create_study
from cxr.process.environment import with_own_commands
from cxr.services.password import credentials, password_file

SHARES_SERVERS = pytest.mark.xdist_group("ui")


def test_the_password_is_made_once_and_read_by_those_who_share_the_study(new_study):
    study = new_study()
    made = credentials(study)
    assert (len(made), stat.S_IMODE(password_file(study).stat().st_mode)) == (len("admin:") + 32, 0o600)
    study.root.chmod(0o2770)
    assert (credentials(study), stat.S_IMODE(password_file(study).stat().st_mode)) == (made, 0o660)
    password_file(study).write_text("\n")
    assert credentials(study) not in (made, "admin:")


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    study = create_study(tmp_path_factory.mktemp("ui") / "study", "pneumonia")
    mlflow_port, prefect_port = free_port(), free_port()
    with running(study.root, "cxr", "ui", "--mlflow-port", mlflow_port, "--prefect-port", prefect_port) as served:
        served.until("Stop with Ctrl-C")
        yield SimpleNamespace(
            study=study,
            served=served,
            mlflow=f"http://127.0.0.1:{mlflow_port}",
            prefect=f"http://127.0.0.1:{prefect_port}/api",
            auth=tuple(credentials(study).split(":")),
        )
        assert served.stop(signal.SIGINT) == 0


@pytest.mark.long
@SHARES_SERVERS
def test_both_servers_ask_for_the_password(ui):
    experiments = f"{ui.mlflow}/ajax-api/2.0/mlflow/experiments/search"
    with httpx.Client(trust_env=False, timeout=60) as web:
        for auth, status in ((None, 401), (("admin", "wrong"), 401), (ui.auth, 200)):
            assert web.get(ui.mlflow, auth=auth).status_code == status
            assert web.post(experiments, json={"max_results": 1}, auth=auth).status_code == status
            assert web.post(f"{ui.prefect}/deployments/filter", auth=auth).status_code == status
        for page, status in ((ui.mlflow, 200), ("http://127.0.0.1:1", 403)):
            reply = web.post(experiments, json={"max_results": 1}, auth=ui.auth, headers={"Origin": page})
            assert reply.status_code == status

    def open_events(token):
        with connect(f"ws{ui.prefect[4:]}/events/in", subprotocols=["prefect"], proxy=None) as events:
            events.send(json.dumps({"type": "auth", "token": token}))
            return json.loads(events.recv())["type"]

    assert open_events(":".join(ui.auth)) == "auth_success"
    with pytest.raises(ConnectionClosed):
        open_events(None)
    assert ui.served.text.count(str(password_file(ui.study))) == 2
    assert ui.auth[1] not in ui.served.text + str([child.cmdline() for child in ui.served.children()])


@pytest.mark.long
def test_the_short_lived_server_of_a_run_asks_for_a_password_too(new_study):
    code = """
import httpx, os
from cxr.flows.server import prefect_api
from cxr.study import Study
with prefect_api(Study.around()) as wait:
    wait()
    print(httpx.post(os.environ["PREFECT_API_URL"] + "/flows/filter", trust_env=False).status_code)
"""
    assert python_says(new_study().root, code) == "401"


@pytest.mark.long
@SHARES_SERVERS
def test_copies_of_a_study_share_a_server_and_each_replaces_only_its_own_deployments(ui, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", ui.prefect)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", ":".join(ui.auth))
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    first, second = (copied(ui.study, tmp_path / name) for name in ("first", "second"))
    with httpx.Client(base_url=ui.prefect, auth=ui.auth, trust_env=False, timeout=60) as prefect, ExitStack() as stack:

        def post(path, **body):
            while (reply := prefect.post(path, json=body)).status_code == 503:  # SQLite is busy
                pass
            return reply.raise_for_status().json()

        def deployed(study):
            everyones = post("/deployments/filter")
            return [found["name"] for found in everyones if found["parameters"]["study_folder"] == str(study.root)]

        def schedule(study, deployments, **variables):
            words = ["cxr", "schedule", "--cron", "0 2 1 1 *"]
            served = stack.enter_context(running(study.root, *words, env=with_own_commands() | variables))
            served.until("Stop with Ctrl-C")
            served.until(lambda: len(deployed(study)) == deployments)
            return served

        # As cxr 0.2 left them.
        for flow, study in (("cxr-retrain", first), ("cxr-monitor", second)):
            folder = {"study_folder": str(study.root)}
            post("/deployments/", name="cxr-pneumonia", flow_id=post("/flows/", name=flow)["id"], parameters=folder)
        schedule(first, 3).stop(signal.SIGTERM)
        (name,) = set(deployed(first))
        assert (name[:-8], deployed(second)) == ("cxr-pneumonia-", ["cxr-pneumonia"])
        key = "from cxr.flows.deployments import *; print(review_artifact_key(Study.around()))"
        assert python_says(first.root, key) == f"{name}-review"

        other = schedule(second, 3)
        schedule(first, 6, CXR_HOST="another host").stop(signal.SIGTERM)
        assert (len({*deployed(first), *deployed(second)}), deployed(ui.study)) == (3, ["cxr-pneumonia"])

        other.stop(signal.SIGTERM)
        (former,) = set(deployed(second))
        schedule(reopened(second, "task.name=renamed"), 3)
        assert set(deployed(second)) == {former.replace("pneumonia", "renamed")}
