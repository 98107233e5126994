"""The MLflow and Prefect UIs of one study, and the review form in the latter."""

import os
import signal
from contextlib import ExitStack, suppress

from cxr.integrations.mlflow_store import NAMED_SERVER, connected, tracking_uri
from cxr.integrations.processes import python_server
from cxr.study import Study


def serve_interfaces(study: Study, mlflow_port: int, prefect_port: int) -> None:
    """Starts only the servers that the environment does not name."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as servers:
        with connected(study) as client:
            experiment = client.get_experiment_by_name(study.model_name)
        mlflow_address = NAMED_SERVER or ""
        if not mlflow_address.startswith("http"):
            arguments = ["mlflow", "server", "--backend-store-uri", tracking_uri(study), "--workers", "1"]
            no_jobs = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
            server = python_server(
                "MLflow", arguments, mlflow_port, "/health", study.local / "mlflow.log", no_jobs
            )
            mlflow_address = servers.enter_context(server)
        runs = f"/#/experiments/{experiment.experiment_id}/runs" if experiment else ""
        print(f"MLflow:  {mlflow_address}{runs}", flush=True)

        if "PREFECT_API_URL" not in os.environ:
            arguments = ["prefect", "server", "start"]
            static = {"PREFECT_UI_STATIC_DIRECTORY": str(study.local / "prefect/ui")}
            server = python_server(
                "Prefect", arguments, prefect_port, "/api/health", study.local / "prefect.log", static
            )
            os.environ["PREFECT_API_URL"] = servers.enter_context(server) + "/api"
        print(f"Prefect: {os.environ['PREFECT_API_URL'].removesuffix('/api')}", flush=True)
        print(
            f"The review form is Prefect's deployment {study.model_name}, under Run, Custom run. Stop with Ctrl-C.",
            flush=True,
        )

        # Imported only now, since Prefect reads its address at import.
        from prefect.types.entrypoint import EntrypointType

        from cxr.flows.review import review

        parameters = {"study_folder": str(study.root)}
        review.serve(
            study.model_name,
            parameters=parameters,
            limit=1,
            print_starting_message=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
