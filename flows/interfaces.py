"""The MLflow and Prefect UIs of one study, and the review form in the latter."""

import os
import signal
from contextlib import ExitStack, suppress

from cxr.flows.server import prefect_api

from cxr.integrations.mlflow_store import NAMED_SERVER, connected, tracking_uri
from cxr.integrations.processes import python_server
from cxr.study import Study


def serve_interfaces(study: Study, mlflow_port: int, prefect_port: int) -> None:
    """Starts only the servers that the environment does not name."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as servers:
        wait_for_prefect = servers.enter_context(prefect_api(study, prefect_port))
        with connected(study) as client:
            experiment = client.get_experiment_by_name(study.model_name)
        mlflow_address = NAMED_SERVER or ""
        if not mlflow_address.startswith("http"):
            arguments = ["mlflow", "server", "--backend-store-uri", tracking_uri(study), "--workers", "1"]
            no_jobs = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
            mlflow = servers.enter_context(python_server("MLflow", arguments, mlflow_port, study.local, no_jobs))
            mlflow.wait_until_it_answers("/health")
            mlflow_address = mlflow.address

        from cxr.flows.review import review
        from prefect import serve
        from prefect.types.entrypoint import EntrypointType

        wait_for_prefect()
        parameters = {"study_folder": str(study.root)}
        form = review.to_deployment(study.model_name, parameters=parameters, entrypoint_type=EntrypointType.MODULE_PATH)
        runs = f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning" if experiment else ""
        print(f"MLflow:  {mlflow_address}{runs}")
        print(f"Prefect: {os.environ['PREFECT_API_URL'].removesuffix('/api')}")
        print(f"The review form is in Prefect: Deployments, {study.model_name}, Run, Custom run.")
        print("Stop with Ctrl-C.", flush=True)
        serve(form, limit=1, print_starting_message=False)  # type: ignore[arg-type]
