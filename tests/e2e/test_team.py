"""The services of `infra/compose.yaml` as real processes, from the same scripts. Run it with `make test-team`."""

import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
from distributed import Client
from processes import eventually, free_port, running
from studies import PLANTED_ID, PLANTED_NAME, admit, command, commit, json_of, reopened

from cxr.intake.changes import add_images
from cxr.intake.new_study import create_study
from cxr.process.environment import with_own_commands
from cxr.services.dvc.stores import remote_store
from cxr.study import Study
from cxr.study.schedule_state import schedule_state

pytestmark = pytest.mark.team
INFRA = Path(__file__).parents[2] / "infra"
MLFLOW, PREFECT, S3 = "http://127.0.0.1:5000", "http://127.0.0.1:4200/api", "http://127.0.0.1:8333"


@pytest.fixture
def passwords(tmp_path):
    command(tmp_path, INFRA / "passwords.sh", tmp_path / "env")
    return dict(line.split("=") for line in (tmp_path / "env").read_text().split())


def test_the_compose_files_are_valid_and_closed_by_default(passwords, tmp_path, monkeypatch):
    files = ["--file", INFRA / "compose.yaml", "--file", INFRA / "compose.cuda.yaml", "--profile", "dask"]
    monkeypatch.setenv("CXR_STUDY", str(tmp_path))
    assert (
        "required" in command(tmp_path, "docker-compose", *files, "--env-file", os.devnull, "config", status=1).stderr
    )
    resolved = command(tmp_path, "docker-compose", *files, "--env-file", tmp_path / "env", "config", "--format", "json")
    services = json.loads(resolved.stdout)["services"]
    assert len(services) == len({service["image"] for service in services.values()}) == 7
    assert str(tmp_path) in services["worker"]["environment"]["CXR_HOST"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all(service["healthcheck"]["test"] and "latest" not in service["image"] for service in services.values())
    for name in ("s3", "mlflow", "prefect", "worker"):
        script = (INFRA / f"services/{name}.sh").read_text()
        assert {password for password in passwords if f"{{{password}:?}}" in script} <= services[name][
            "environment"
        ].keys()
    command(tmp_path, INFRA / "passwords.sh", tmp_path / "env", status=2)  # it never replaces passwords in use

    address = f"tcp://127.0.0.1:{(port := free_port())}"
    worker = [address if "://" in word else word for word in services["dask-worker"]["command"]]
    with (
        running(tmp_path, sys.executable, "-m", "dask", "scheduler", "--host", "127.0.0.1", "--port", port),
        running(tmp_path, sys.executable, "-m", *worker, "--host", "127.0.0.1"),
        Client(address, timeout=60) as dask,
    ):
        dask.wait_for_workers(1, timeout=60)
        assert [found["memory_limit"] for found in dask.scheduler_info()["workers"].values()] == [0]


class Team:
    def __init__(self, folder, passwords, stack):
        self.folder, self._stack, self.services = folder, stack, {}
        self.environment = with_own_commands() | passwords
        self.environment |= {"LISTEN": "127.0.0.1", "DATABASE_HOST": "127.0.0.1", "S3_ADDRESS": S3}
        self.environment |= {
            "S3_FOLDER": str(folder / "s3"),
            "PREFECT_HOME": str(folder / "prefect"),
            "TMPDIR": str(folder),
        }
        self.environment |= {"PGHOST": "127.0.0.1", "PGUSER": "postgres", "PGPASSWORD": passwords["POSTGRES_PASSWORD"]}

    def start(self, name, *words, **variables):
        words = words or [INFRA / f"services/{name}.sh"]
        started = running(self.folder, *words, env=self.environment | variables)
        self.services[name] = self._stack.enter_context(started)
        return self.services[name]

    def run(self, *words, **options):
        return self.start("command", *words, **options).finish(0)

    def start_postgres(self, name):
        """As its image does it. It refuses to run as root."""
        user = ["unshare", "--map-user=65534", "--map-group=65534"] if os.getuid() == 0 else []
        data, secret = self.folder / name, self.folder / "secret"
        secret.write_text(self.environment["PGPASSWORD"])
        self.run(*user, "initdb", "-D", data, "-U", "postgres", "--auth=scram-sha-256", f"--pwfile={secret}")
        self.start("postgres", *user, "postgres", "-D", data, "-h", "127.0.0.1", "-k", "").until("ready to accept")
        self.run(INFRA / "services/databases.sh")

    def wait_for(self, name, address):
        def answers():
            time.sleep(0.5)
            with suppress(httpx.TransportError):
                return httpx.get(address, trust_env=False).is_success
            return False

        self.services[name].until(answers)


@pytest.fixture
def team(passwords, monkeypatch):
    """The services are started. This process, and what it starts, is a member of the team."""
    assert "eth0" not in dict(socket.if_nameindex()).values(), (
        "run it with `make test-team`, which leaves only loopback"
    )
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        team = Team(Path(folder), passwords, stack)
        team.start("s3")
        team.start_postgres("postgres")
        team.start("mlflow", MLFLOW_PUBLIC_HOST="mlflow.example")
        team.start("prefect")
        team.wait_for("s3", f"{S3}/healthz")
        team.wait_for("mlflow", f"{MLFLOW}/health")
        team.wait_for("prefect", f"{PREFECT}/health")
        member = {
            "MLFLOW_TRACKING_URI": MLFLOW,
            "MLFLOW_TRACKING_USERNAME": "admin",
            "MLFLOW_TRACKING_PASSWORD": passwords["MLFLOW_PASSWORD"],
            "PREFECT_API_URL": PREFECT,
            "PREFECT_API_AUTH_STRING": f"admin:{passwords['PREFECT_PASSWORD']}",
            "PREFECT_HOME": f"{folder}/member",
            "AWS_ENDPOINT_URL": S3,
            "AWS_ACCESS_KEY_ID": "dvc",
            "AWS_SECRET_ACCESS_KEY": passwords["S3_DVC_SECRET"],
        }
        for name, value in member.items():
            monkeypatch.setenv(name, value)
        yield team


def test_a_worker_retrains_a_clone_approves_strangers_are_refused_and_a_backup_restores(
    team, passwords, tmp_path, monkeypatch
):
    settings = ["train.recipes=[covid-cnn]", "train.epochs=2", "train.batch_size=8", "automation.inbox=null"]
    settings += ["automation.pull=team", "automation.push=team", "automation.git_remote=origin"]
    curator, origin = reopened(create_study(tmp_path / "curator", "pneumonia"), *settings), tmp_path / "origin.git"
    command(tmp_path, "git", "init", "--bare", "--initial-branch=main", origin)
    command(curator.root, "dvc", "remote", "add", "--default", "team", "s3://dvc")
    commit(curator.root)
    command(curator.root, "git", "push", origin, "main")
    command(tmp_path, "git", "clone", origin, "worker")

    # The worker's clone is older than the images, so it must fetch both their version and them.
    team.run(sys.executable, INFRA / "services/buckets.py")
    add_images(curator, tmp_path / "export", admit(tmp_path / "export", range(40)))
    command(curator.root, "dvc", "push", "data/raw.dvc", "data/key.dvc")
    commit(curator.root)
    command(curator.root, "git", "push", origin, "main")
    addresses = {"MLFLOW_TRACKING_URI": MLFLOW, "PREFECT_API_URL": PREFECT, "PREFECT_WORKER_WEBSERVER_PORT": "8090"}
    study = {
        "CXR_STUDY": str(tmp_path / "worker"),
        "CXR_NAME": "study",
        "CXR_CRON": "* * * * * */15",
        "CXR_TIMEZONE": "UTC",
    }
    with httpx.Client(base_url=PREFECT, auth=("admin", passwords["PREFECT_PASSWORD"]), trust_env=False) as prefect:
        # As the worker of cxr 0.2 left them.
        prefect.post("/work_pools/", json={"name": "cxr", "type": "process"}).raise_for_status()
        former = {"name": "study", "work_pool_name": "cxr", "parameters": {"study_folder": study["CXR_STUDY"]}}
        flow = prefect.post("/flows/", json={"name": "cxr-retrain"}).json()["id"]
        prefect.post("/deployments/", json=former | {"flow_id": flow}).raise_for_status()
        worker = team.start(
            "worker", **addresses, **study, PREFECT_WORKER_QUERY_SECONDS="1", PREFECT_WORKER_PREFETCH_SECONDS="0"
        )
        worker.until("[ingest]")
        team.wait_for("worker", "http://127.0.0.1:8090/health")
        deployments = prefect.post("/deployments/filter").json()
        (pool,) = (pool["name"] for pool in prefect.post("/work_pools/filter").json())
        assert pool[:-8] == "cxr-pneumonia-"
        assert [(deployment["name"], deployment["work_pool_name"]) for deployment in deployments] == 3 * [(pool, pool)]
        (scheduled,) = (deployment["id"] for deployment in deployments if deployment["schedules"])
        prefect.post(f"/deployments/{scheduled}/pause_deployment").raise_for_status()
        worker.until("[push]")
        completed = {"flow_runs": {"state": {"name": {"any_": ["NotPromoted"]}}}}
        (run,) = eventually(
            lambda: time.sleep(0.5) or prefect.post("/flow_runs/filter", json=completed).json(), 90, lambda: worker.text
        )
        assert run["auto_scheduled"]
        assert prefect.get(f"/artifacts/{pool}-review/latest").is_success
    workers_clone = Study(tmp_path / "worker")
    worker.until(lambda: "last run" in schedule_state(workers_clone))
    assert schedule_state(workers_clone).startswith("running")
    worker.stop(signal.SIGKILL)
    assert schedule_state(workers_clone).startswith("STOPPED since")

    (tag,) = command(origin, "git", "tag", "--list", "cxr-pneumonia/v*").stdout.split()
    command(tmp_path, "git", "clone", "--branch", tag, origin, "reviewer")
    reviewer = Study(tmp_path / "reviewer")
    command(reviewer.root, "dvc", "pull")
    facts = json_of(reviewer.root, "cxr", "status")
    assert (tag[:16], facts["stale"], facts["data_modified"], facts["challenger"]) == ("cxr-pneumonia/v1", [], False, 1)
    command(reviewer.root, "cxr", "approve", 1, "--by", "Review board", "--reason", "A start", "--override")
    image = next(reviewer.raw.glob("batch-*/*.dcm"))
    scores = command(tmp_path / "worker", "cxr", "predict", image).stdout
    assert ",ok,1," in scores

    for address in (f"{MLFLOW}/api/2.0/mlflow/registered-models/search", f"{PREFECT}/admin/settings", f"{S3}/dvc"):
        for auth in (None, ("admin", "password1234")):
            assert httpx.get(address, auth=auth, trust_env=False).status_code in (400, 401, 403), address
    for page, status in (("https://mlflow.example", 200), ("https://other.example", 403)):
        through_proxy = httpx.post(
            f"{MLFLOW}/ajax-api/2.0/mlflow/experiments/search",
            json={"max_results": 1},
            headers={"Host": "mlflow.example", "Origin": page},
            auth=("admin", passwords["MLFLOW_PASSWORD"]),
            trust_env=False,
        )
        assert through_proxy.status_code == status
    with monkeypatch.context() as stranger:
        stranger.delenv("MLFLOW_TRACKING_PASSWORD")
        stranger.delenv("PREFECT_API_AUTH_STRING")
        assert (
            "401"
            in command(reviewer.root, "cxr", "rollback", "--by", "x", "--reason", "x", "--leave-none", status=1).stderr
        )
        assert "401" in command(reviewer.root, "cxr", "run", status=1).stderr

    def in_the_bucket(patient):
        with remote_store(curator, "team") as bucket:
            return sum(patient.encode() in bucket.read(name) for name in bucket.names())

    assert in_the_bucket(f"{PLANTED_ID}39") > 3
    command(curator.root, "cxr", "data", "remove", "--patient", f"{PLANTED_ID}39", "--reason", "asked")
    command(curator.root, "cxr", "data", "purge")
    assert (in_the_bucket(f"{PLANTED_ID}39"), in_the_bucket(f"{PLANTED_ID}38") > 1) == (0, True)

    # The backup and restore of docs/team.md.
    for name in ("prefect", "mlflow", "s3"):
        team.services[name].stop(signal.SIGTERM)
    databases = ("mlflow", "mlflow_auth", "prefect")
    for name in databases:
        team.run("pg_dump", "--file", tmp_path / f"{name}.sql", name)
        assert not any(planted in (tmp_path / f"{name}.sql").read_text() for planted in (PLANTED_NAME, PLANTED_ID))
    team.run("tar", "-cf", tmp_path / "s3.tar", "-C", team.folder / "s3", ".")
    team.services["postgres"].stop(signal.SIGINT)
    shutil.rmtree(team.folder / "s3")
    (team.folder / "s3").mkdir()
    team.run("tar", "-xf", tmp_path / "s3.tar", "-C", team.folder / "s3")
    team.start("s3")
    team.start_postgres("restored")
    for name in databases:
        team.run("psql", "-v", "ON_ERROR_STOP=1", "--quiet", "--file", tmp_path / f"{name}.sql", name)
    team.start("mlflow")
    team.wait_for("mlflow", f"{MLFLOW}/health")
    team.wait_for("s3", f"{S3}/healthz")
    assert command(reviewer.root, "cxr", "predict", image).stdout == scores
