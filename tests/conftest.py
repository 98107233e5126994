import gc
import os
from pathlib import Path

import pytest

from cxr.process.garbage_collection import collect_rarely  # importing cxr also turns the libraries' telemetry off
from cxr.process.progress import show_progress

collect_rarely()
show_progress()

# The tests must reach no server or store of the developer's.
for name in list(os.environ):
    if name.startswith(("MLFLOW_TRACKING", "MLFLOW_REGISTRY", "PREFECT_API", "DVC_ROOT", "GIT_")):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / "build/test-cache")
os.environ["PYTHONPATH"] = str(Path(__file__).with_name("support") / "quick_guard")


@pytest.fixture
def new_study(tmp_path):
    from studies import reopened

    from cxr.intake.new_study import create_study

    return lambda preset="pneumonia", *settings: reopened(create_study(tmp_path / "study", preset), *settings)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def real_data():
    if "CXR_REAL_DATA" not in os.environ:
        pytest.skip("CXR_REAL_DATA is not set")
    return Path(os.environ["CXR_REAL_DATA"])


@pytest.fixture(scope="session")
def first(tmp_path_factory):
    """The demo, run once and committed. Its guard is trained in full."""
    from studies import command, commit, traced

    from cxr.study import Study

    folder = tmp_path_factory.mktemp("first")
    command(folder, "cxr", "init", "study", "--preset", "demo")
    command(
        folder / "study",
        *traced(folder / "connections"),
        "env",
        "-u",
        "PYTHONPATH",
        "cxr",
        "run",
        "-S",
        "train.epochs=2",
    )
    commit(folder / "study")
    return Study(folder / "study")


@pytest.fixture(scope="session")
def ward(tmp_path_factory):
    """A small study of DICOM files, with a champion. A name and an id are planted wherever a hospital has them."""
    from studies import admit, command, commit

    from cxr.study import Study

    folder = tmp_path_factory.mktemp("ward")
    command(folder, "cxr", "init", "study", "--preset", "pneumonia")
    command(folder / "study", "cxr", "data", "add", folder / "export", "--labels", admit(folder / "export", range(50)))
    settings = ["train.recipes=[covid-cnn]", "train.epochs=3", "train.batch_size=8", "train.augmentation=light"]
    settings += ["split.folds=1"]
    command(folder / "study", "cxr", "run", *(word for setting in settings for word in ("-S", setting)))
    command(folder / "study", "cxr", "approve", 1, "--by", "Review board", "--reason", "A start", "--override")
    commit(folder / "study")
    return Study(folder / "study")


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A tiny model of two findings, with two members and a larger input."""
    from networks import drawn_weights
    from studies import STAGES, run_stages, study_of

    folder = tmp_path_factory.mktemp("home")
    settings = [f"finetune.backbone={drawn_weights(folder, 'test_resnet.ours')}", "finetune.input_size=256"]
    settings += ["task.positive=null", "task.negative=null", "task.findings=[Mass, pneumonia]", "finetune.head=16"]
    study = study_of(folder, range(40), *settings)
    run_stages(study, *STAGES)
    return study


def pytest_collection_finish():
    """Training collects garbage before each job, which would go over every imported library each time."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a study go to one process, which makes it once."""
    for item in items:
        for study in {"first", "ward", "swept", "pushed", "folders", "golden", "several", "home"}.intersection(
            item.fixturenames
        ):
            item.add_marker(pytest.mark.xdist_group(study))
