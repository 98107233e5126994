"""Reaching the study's MLflow store."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import RequestException
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from cxr.errors import PassingFault
from cxr.services.mlflow.location import NAMED_SERVER, database
from cxr.study import Study

os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
logging.getLogger("mlflow").setLevel(logging.ERROR)

_PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
]


def tracking_uri(study: Study) -> str:
    return NAMED_SERVER or _sqlite_uri(database(study))


def _sqlite_uri(path: Path) -> str:
    """A `%` or `?` in the path would otherwise name another file."""
    return URL.create("sqlite", database=str(path)).render_as_string()


def artifact_root(study: Study) -> str | None:
    return None if NAMED_SERVER else (study.local / "artifacts").as_uri()


@contextmanager
def connected(study: Study) -> Iterator[MlflowClient]:
    try:
        if NAMED_SERVER:
            client = MlflowClient(NAMED_SERVER, NAMED_SERVER)
        else:
            study.local.mkdir(exist_ok=True)
            with FileLock(study.local / "mlflow.lock"):
                if not database(study).exists():
                    _create(study)
                client = MlflowClient(tracking_uri(study), tracking_uri(study))
                _follow_move(study)
        yield client
    except (MlflowException, RequestException, SQLAlchemyError) as error:
        advice = "Check MLFLOW_TRACKING_URI and the server" if NAMED_SERVER else f"Check {database(study)}"
        raise PassingFault(f"MLflow failed: {str(error).splitlines()[0][:400]}. {advice}.") from error


@contextmanager
def as_default_store(study: Study) -> Iterator[None]:
    """For the few MLflow calls that take no client. The caller's own settings are put back afterwards."""
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    mlflow.set_tracking_uri(tracking_uri(study))
    try:
        yield
    finally:
        mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


def _create(study: Study) -> None:
    """Aside, because MLflow cannot open a store whose making was cut short."""
    with TemporaryDirectory(dir=study.local, prefix="new-store-") as scratch:
        MlflowClient(*2 * [_sqlite_uri(Path(scratch, "mlflow.db"))])
        Path(scratch, "mlflow.db").replace(database(study))


def _follow_move(study: Study) -> None:
    """SQLite stores keep absolute paths, so a moved study would lose its models and a copy would write home."""
    root = str(artifact_root(study))
    with closing(sqlite3.connect(database(study), timeout=30)) as store, store:
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE '%/.cxr/artifacts'"
        for (old,) in set(store.execute(query)) - {(root,)}:
            for table, column in _PATH_COLUMNS:
                store.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [old, root])
