"""MLflow's UI for one study."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from cxr.services.child_servers import python_server
from cxr.services.mlflow.location import NAMED_SERVER
from cxr.services.mlflow.password_app import CREDENTIALS_VARIABLE
from cxr.services.mlflow.store import connected, tracking_uri
from cxr.services.password import USER, credentials, password_file
from cxr.study import Study

VIEW = "architectures"


@contextmanager
def mlflow_ui(study: Study, port: int) -> Iterator[str]:
    """Yields the address of the study's runs and how to sign in. Starts a server only if the environment names none."""
    with connected(study) as client:
        runs = _comparison(client, study)
    if NAMED_SERVER and NAMED_SERVER.startswith("http"):
        yield NAMED_SERVER + runs
        return
    arguments = ["mlflow", "server", "--app-name", "cxr", "--workers", "1"]
    # Not as arguments, which every account can read. A database's address may hold a password too.
    settings = {
        CREDENTIALS_VARIABLE: credentials(study),
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(study),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with python_server("MLflow", arguments, port, study.local, settings) as server:
        server.wait_until_it_answers("/health")
        yield f"{server.address}{runs}\n  Sign in as {USER}, with the password in {password_file(study)}"


def _comparison(client: MlflowClient, study: Study) -> str:
    """The path of a shared view: the trainings, with the best on validation first."""
    if (experiment := client.get_experiment_by_name(study.model_name)) is None:
        return ""
    view = {
        "searchFilter": "tags.`cxr.kind` = 'training'",
        "orderByKey": "metrics.`val.auc`",
        "orderByAsc": False,
        "selectedColumns": [
            *(f"metrics.`{name}`" for name in ("val.auc", "val.loss")),
            *(f"params.`{name}`" for name in ("architecture", "parameters", "train_images", "epochs", "lr")),
        ],
    }
    with suppress(MlflowException):  # an account that may only read
        if experiment.tags.get(tag := f"mlflow.sharedViewState.{VIEW}") != json.dumps(view):
            client.set_experiment_tag(experiment.experiment_id, tag, json.dumps(view))
    return f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"
