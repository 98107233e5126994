"""MLflow's UI for one study."""

from collections.abc import Iterator
from contextlib import contextmanager

from cxr.services.child_servers import python_server
from cxr.services.mlflow.location import NAMED_SERVER
from cxr.services.mlflow.password_app import CREDENTIALS_VARIABLE
from cxr.services.mlflow.store import connected, tracking_uri
from cxr.services.password import USER, credentials, password_file
from cxr.study import Study


@contextmanager
def mlflow_ui(study: Study, port: int) -> Iterator[str]:
    """Yields the address of the study's runs and how to sign in. Starts a server only if the environment names none."""
    with connected(study) as client:
        experiment = client.get_experiment_by_name(study.model_name)
    runs = f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning" if experiment else ""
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
