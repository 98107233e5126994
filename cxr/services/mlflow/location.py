"""Where the study's MLflow store is: its own SQLite file, or the server that MLFLOW_TRACKING_URI names."""

import os
from pathlib import Path

from cxr.study import Study

# Read once, because `mlflow.set_tracking_uri` writes this variable.
NAMED_SERVER = os.environ.get("MLFLOW_TRACKING_URI")


def database(study: Study) -> Path:
    """Where MLflow itself looks when it is started in the study's folder."""
    return study.home / "mlflow.db"


def has_store(study: Study) -> bool:
    return bool(NAMED_SERVER) or database(study).is_file()
