"""MLflow's UI for one study."""

from collections.abc import Iterator
from contextlib import contextmanager

from cxr.integrations.mlflow_store import NAMED_SERVER, connected, tracking_uri
from cxr.integrations.processes import python_server
from cxr.study import Study


@contextmanager
def mlflow_ui(study: Study, port: int) -> Iterator[str]:
    """Yields the address of the study's runs. A server is started only if the environment names none."""
    with connected(study) as client:
        experiment = client.get_experiment_by_name(study.model_name)
    runs = f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning" if experiment else ""
    if NAMED_SERVER and NAMED_SERVER.startswith("http"):
        yield NAMED_SERVER + runs
        return
    arguments = ["mlflow", "server", "--backend-store-uri", tracking_uri(study), "--workers", "1"]
    no_jobs = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with python_server("MLflow", arguments, port, study.local, no_jobs) as server:
        server.wait_until_it_answers("/health")
        yield server.address + runs
