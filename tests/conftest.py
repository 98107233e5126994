import os
from pathlib import Path

import pytest

import cxr  # noqa: F401  (turns the libraries' telemetry off)

# The tests must reach no server or store of the developer's.
for name in list(os.environ):
    if name.startswith(("MLFLOW_TRACKING", "MLFLOW_REGISTRY", "PREFECT_API", "DVC_ROOT", "GIT_")):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def new_study(tmp_path):
    from studies import reopened

    from cxr.intake.init import create_study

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
    """The demo, run once and committed."""
    from studies import command, commit

    from cxr.study import Study

    folder = tmp_path_factory.mktemp("first")
    command(folder, "cxr", "init", "study", "--preset", "demo")
    command(folder / "study", "cxr", "run", "-S", "train.epochs=2")
    commit(folder / "study")
    return Study(folder / "study")
