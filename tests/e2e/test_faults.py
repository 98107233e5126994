"""Faults, with real processes. After each the champion and the images are as they were, and the next run finishes."""

import os
import shutil
import signal
import sys
from contextlib import contextmanager

import pytest
from processes import require, running
from studies import admit, champions, command, copied, draw, json_of, reopened, run_stages, write

import cxr
from cxr.files import file_digest, read_json
from cxr.intake.changes import add_images
from cxr.process.environment import with_own_commands
from cxr.services.child_servers import python_server
from cxr.services.dvc.files import data_version
from cxr.services.dvc.pipeline import stages_until
from cxr.services.mlflow.registry import Registry
from cxr.study import Study, artifacts

pytestmark = [pytest.mark.long, pytest.mark.slowest]
OTHER_RATE = ["-S", "train.lr=0.0004"]
SLOW_STAGES = """
import importlib, os, sys, time
if sys.orig_argv[-1] == "run" and (name := os.environ["SLOW_STAGE"]) != "train":
    stage = importlib.import_module(f"cxr.stages.{name}")
    stage.run = lambda study, run=stage.run: (run(study), print("inside", name, flush=True), time.sleep(60))
elif sys.orig_argv[-1] == "train":
    import cxr.guard.training
    cxr.guard.training.STEPS = 4
"""


@contextmanager
def prefect_server(folder):
    arguments = ["uvicorn", "--factory", "prefect.server.api.server:create_app", "--log-level", "warning"]
    settings = {"PREFECT_HOME": str(folder), "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false"}
    with python_server("Prefect", arguments, 0, folder, settings | {"PREFECT_SERVER_UI_ENABLED": "false"}) as server:
        server.wait_until_it_answers("/api/health")
        yield server


@pytest.fixture(scope="module")
def shared_prefect(tmp_path_factory):
    with prefect_server(tmp_path_factory.mktemp("prefect")) as server:
        yield f"{server.address}/api"


@pytest.fixture
def study(ward, shared_prefect, tmp_path, monkeypatch):
    """With a running Prefect server, which saves each run its start."""
    monkeypatch.setenv("PREFECT_API_URL", shared_prefect)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect-client"))
    study = copied(ward, tmp_path)
    monkeypatch.chdir(study.root)
    return study


@pytest.fixture
def unharmed(ward):
    images = {file.relative_to(ward.root): file_digest(file) for file in ward.raw.glob("batch-*/*")}
    some = sorted(images)[:3]
    scores = list(cxr.load_model(artifacts.MODEL.at(ward)).predict(ward.root / file for file in some)["probability"])

    def check(study):
        assert {file: file_digest(study.root / file) for file in images} == images
        assert list(cxr.load_model("champion").predict(study.root / file for file in some)["probability"]) == scores

    return check


def finishes(study, versions, *words):
    result = command(study.root, "cxr", "run", *words)
    with Registry.of(study) as registry:
        assert registry.versions() == versions
    assert json_of(study.root, "dvc", "status") == {}
    return result.stderr


def with_fault(tmp_path, code):
    """An environment in which every Python process starts with this code."""
    write(tmp_path / "fault/sitecustomize.py", code)
    return with_own_commands() | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "fault"), *sys.path])}


def test_kill_and_ctrl_c_in_each_stage_and_training_resumes_to_the_same_weights(study, unharmed, tmp_path):
    # Every stage is to run again, and none from DVC's cache.
    (study.root / "dvc.lock").unlink()
    shutil.rmtree(study.root / ".dvc/cache/runs")
    reopened(study, "train.lr=0.0004")
    # A stage waits before DVC records it, since most are over in a moment.
    slow = with_fault(tmp_path, SLOW_STAGES)
    for stage in stages_until(study, None):
        for epoch, how in enumerate((signal.SIGKILL, signal.SIGINT), start=1):
            with running(study.root, "cxr", "run", env=slow | {"SLOW_STAGE": stage}) as run:
                run.until(f"epoch {epoch}/3:" if stage == "train" else f"inside {stage}")
                status = run.stop(how)
            assert (status, "Traceback" in run.text) == (-9 if how == signal.SIGKILL else 130, False), run.text
            assert ("Stopped by Ctrl-C" in run.text) == (how == signal.SIGINT)
            assert ("resumes after epoch 1" in run.text) == ((stage, epoch) == ("train", 2))
            unharmed(study)
    finishes(study, [1, 2])

    unbroken = copied(study, tmp_path / "unbroken")
    assert not unbroken.checkpoints.exists()
    run_stages(unbroken, "train")
    assert file_digest(unbroken.outputs / "training/weights.safetensors") == file_digest(
        artifacts.MODEL.at(study) / "weights.safetensors"
    )


def test_kill_and_ctrl_c_during_registration_and_promotion(study, unharmed, tmp_path):
    def cut_short(method, how, *words):
        code = (
            "import os; from cxr.cli import main; from cxr.services.mlflow.registry import Registry;"
            f"Registry.{method} = lambda *_: os.killpg(0, {how:d}); main()"
        )
        with running(study.root, sys.executable, "-c", code, *words) as run:
            run.finish(-9 if how == signal.SIGKILL else 130)

    cut_short("point", signal.SIGKILL, "run", "-S", "threshold.method=fixed", "-S", "threshold.value=0.6")
    unharmed(study)
    finishes(study, [1, 2])
    approve = ["approve", 2, "--by", "Review board", "--reason", "Sound", "--override"]
    for how in (signal.SIGKILL, signal.SIGINT):
        cut_short("claim_entry", how, *approve)
        unharmed(study)
    assert champions(study) == ([1], {"champion": 1, "challenger": 2})
    cut_short("point", signal.SIGKILL, *approve)  # the decision is recorded, and the alias has not moved
    assert champions(study) == ([1, 2], {"champion": 2})


def test_a_kill_while_images_are_added_is_undone(study, unharmed, tmp_path):
    before, words = (
        data_version(study),
        ["data", "add", tmp_path / "new", "--labels", admit(tmp_path / "new", [100, 101])],
    )
    code = (
        "import os; from cxr.cli import main; from cxr.services.dvc import repo as dvc_repo;"
        "dvc_repo.add = lambda *_: os.kill(0, 9); main()"
    )
    with running(study.root, sys.executable, "-c", code, *words) as run:
        run.finish(-9)
    assert "Undoing a change" in finishes(study, [1])
    assert data_version(study) == before
    unharmed(study)
    assert "Images added: 2" in command(study.root, "cxr", *words).stdout


def test_a_full_disk(study, unharmed, tmp_path):
    require("unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", str(tmp_path))
    disk, after = tmp_path / "disk", tmp_path / "after"
    disk.mkdir()
    # The disk fills once training has begun, is still full at the next run, and is then copied out as it is.
    script = """
        mount -t tmpfs -o size=600m none "$1" && cp -a "$2" "$1/study" && cd "$1/study" || exit 9
        (
            until [ -d .cxr/checkpoints ]; do sleep 0.05; done
            until [ -e "$3.stop" ]; do cat /dev/zero >> ../ballast; sleep 0.05; done
        ) 2> /dev/null &
        cxr run -S train.lr=0.0004; echo "status $?"
        cxr run; echo "status $?"
        touch "$3.stop"; wait; cp -a . "$3"
    """
    with running(
        tmp_path, "unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", disk, study.root, after
    ) as run:
        during, later, _ = run.finish(0).split("status 1\n")
    assert "No space left on device" in during
    assert "is full" in later
    os.chdir(after)
    unharmed(Study(after))
    finishes(Study(after), [1, 2])


def test_an_addition_that_fills_the_disk_leaves_nothing(ward, tmp_path):
    require("unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", str(tmp_path))
    (disk := tmp_path / "disk").mkdir()
    for number in range(10):
        with draw(tmp_path / f"large/normal/{number}.png", 100 + number).open("ab") as file:
            file.write(os.urandom(4_000_000))
    # There is room when the command looks, and then someone else takes it.
    code = (
        "import shutil, types; from cxr.cli import main;"
        "shutil.disk_usage = lambda _: types.SimpleNamespace(free=10**12); main()"
    )
    script = """
        mount -t tmpfs -o size=600m none "$1" && cp -a "$2" "$1/study" && cd "$1/study" && cxr status || exit 9
        fallocate -l $(($(df -B1 --output=avail . | tail -1) - 60000000)) ../ballast
        find .dvc/cache -type f > "$3.before"
        cxr data add "$3"; "$4" -c "$5" data add "$3"
        find .dvc/cache -type f | diff - "$3.before" && cxr run --until split
    """
    words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", disk, ward.root, tmp_path / "large"]
    with running(tmp_path, *words, sys.executable, code) as run:
        said = run.finish(0)
    assert ("this needs 130" in said, "Undoing a change" in said, said.count("error: ")) == (True, True, 2)


def test_mlflow_going_away_during_training(study, unharmed, tmp_path):
    def mlflow_server(port):
        arguments = ["mlflow", "server", "--backend-store-uri", f"sqlite:///{tmp_path}/server.db", "--workers", "1"]
        return python_server("MLflow", arguments, port, tmp_path, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})

    with mlflow_server(0) as server:
        server.wait_until_it_answers("/health")
        named = {"MLFLOW_TRACKING_URI": server.address, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
        with running(study.root, "cxr", "run", *OTHER_RATE, env=with_own_commands() | named) as run:
            run.until("epoch 1/3")
            os.killpg(server.process.pid, signal.SIGKILL)
            assert "error: MLflow failed" in run.finish(1)
    trained = file_digest(artifacts.MODEL.at(study) / "weights.safetensors")
    unharmed(study)

    with mlflow_server(int(server.address.rpartition(":")[2])) as server:
        server.wait_until_it_answers("/health")
        with running(study.root, "cxr", "run", env=with_own_commands() | named) as run:
            assert run.finish(0).count("up to date") == 6
        from mlflow import MlflowClient

        client = MlflowClient(server.address, server.address)
        assert client.get_model_version(study.model_name, "1").tags["cxr.weights"] == trained
        runs = client.search_runs([client.get_experiment_by_name(study.model_name).experiment_id])
        assert sorted(run.data.tags["cxr.kind"] for run in runs) == ["candidate", "review", "training"]


def test_prefect_going_away_during_training(study, unharmed, tmp_path):
    with prefect_server(tmp_path) as server:
        named = {"PREFECT_API_URL": f"{server.address}/api", "PREFECT_CLIENT_MAX_RETRIES": "0"}
        with running(study.root, "cxr", "run", *OTHER_RATE, env=with_own_commands() | named) as run:
            run.until("epoch 1/3")
            server.process.kill()
            assert "error: The Prefect server stopped answering" in run.finish(1)
    unharmed(study)
    assert finishes(study, [1, 2]).count("up to date") == 6


def test_a_second_run_an_edit_a_nan_and_damaged_caches(study, unharmed, tmp_path):
    with running(study.root, "cxr", "run", *OTHER_RATE) as run:
        run.until("epoch 1/3")
        os.killpg(run.process.pid, signal.SIGSTOP)  # so that it is still training whatever the machine's speed
        assert "Another cxr command" in command(study.root, "cxr", "run", "-S", "train.seed=9", status=1).stderr
        reopened(study, "train.epochs=4")
        os.killpg(run.process.pid, signal.SIGCONT)
        assert "params.yaml changed while train ran" in run.finish(1)
    unharmed(study)

    spoil = """
import sys
if "stage" in sys.orig_argv:
    from cxr.training import loop
    rate = loop.one_cycle
    loop.one_cycle = lambda progress: rate(progress) if progress < 0.25 else float("nan")
"""
    with running(study.root, "cxr", "run", env=with_fault(tmp_path, spoil)) as run:
        assert "epoch 2/4 diverged: its loss is not a number" in run.finish(1)
    unharmed(study)

    for file in (*study.checkpoints.iterdir(), study.local / "guard", *study.pixel_cache.glob("*/*/[ip]*")):
        with file.open("r+b") as content:
            content.seek(0 if file.suffix == ".db" else file.stat().st_size // 2)
            content.write(b"damage" * 100)
    said = finishes(study, [1, 2])
    assert (said.count("is damaged"), "index of decoded images was damaged" in said, "resumes" in said) == (
        2,
        True,
        False,
    )
    assert read_json(study.outputs / "training/fits.json")["fits"][0]["settings"]["epochs"] == 4
    unharmed(study)


def test_a_torn_lock_and_a_damaged_copy_in_dvcs_cache(study, unharmed):
    first = file_digest(artifacts.MODEL.at(study) / "model.json", "md5")
    command(
        study.root, "cxr", "run", "--until", "calibrate", "-S", "threshold.method=fixed", "-S", "threshold.value=0.6"
    )
    cached = study.root / ".dvc/cache/files/md5" / first[:2] / first[2:]
    cached.chmod(0o644)
    cached.write_bytes(cached.read_bytes().replace(b'"threshold": 0.', b'"threshold": 9.'))
    cached.chmod(0o444)
    lock = study.root / "dvc.lock"
    shutil.copyfile(lock, study.local / "dvc.lock.before")  # as when a kill or a full disk meets DVC's writing
    lock.write_bytes(lock.read_bytes()[:300])

    said = finishes(study, [1], "-S", "threshold.method=sensitivity", "-S", "threshold.value=null")
    assert "cached result of calibrate was damaged" in said
    assert "[train] up to date" in said
    assert file_digest(artifacts.MODEL.at(study) / "model.json", "md5") == first
    unharmed(study)


def test_a_version_is_restored_from_a_backup_elsewhere_and_trains_to_the_same_weights(study, ward, unharmed, tmp_path):
    notes = write(study.root / "notes.md", "staged")
    command(study.root, "git", "add", "notes.md")
    write(notes, "not staged")
    head = command(study.root, "git", "rev-parse", "HEAD").stdout
    finishes(study, [1, 2], "-S", "threshold.method=fixed", "-S", "threshold.value=0.6")
    assert command(study.root, "git", "rev-parse", "HEAD").stdout == head
    assert (command(study.root, "git", "show", ":notes.md").stdout, notes.read_text()) == ("staged\n", "not staged\n")
    assert " M params.yaml" in command(study.root, "git", "status", "--short").stdout
    assert "notes.md" not in command(study.root, "git", "log", "--tags", "--name-only").stdout
    add_images(study, tmp_path / "new", admit(tmp_path / "new", range(100, 104)))

    elsewhere = Study(tmp_path / "récupéré après panne")
    elsewhere.root.mkdir()
    command(tmp_path, "tar", "-czf", "study.tar.gz", "-C", study.root, ".")
    command(tmp_path, "tar", "-xzf", "study.tar.gz", "-C", elsewhere.root)
    os.chdir(elsewhere.root)
    shutil.rmtree(study.root)
    unharmed(elsewhere)
    command(elsewhere.root, "cxr", "restore", 2, tmp_path / "version 2")
    restored = Study(tmp_path / "version 2")
    assert (data_version(restored), restored.settings.threshold.value) == (data_version(ward), 0.6)
    assert json_of(restored.root, "dvc", "status") == {}
    weights = restored.outputs / "training/weights.safetensors"
    weights.unlink()
    command(restored.root, "dvc", "repro", "--force", "--single-item", "train")
    assert file_digest(weights) == file_digest(artifacts.MODEL.at(ward) / "weights.safetensors")
    assert not study.root.exists()
