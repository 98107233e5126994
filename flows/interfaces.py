"""The MLflow and Prefect UIs of one study, and the review form in the latter."""

from cxr.flows.server import prefect_api, prefect_ui, until_stopped

from cxr.integrations.mlflow_ui import mlflow_ui
from cxr.study import Study


def serve_interfaces(study: Study, mlflow_port: int, prefect_port: int) -> None:
    """Starts only the servers that the environment does not name."""
    with until_stopped(), prefect_api(study, prefect_port) as wait_for_prefect, mlflow_ui(study, mlflow_port) as runs:
        from cxr.flows.review import review
        from prefect import serve
        from prefect.types.entrypoint import EntrypointType

        wait_for_prefect()
        parameters = {"study_folder": str(study.root)}
        form = review.to_deployment(study.model_name, parameters=parameters, entrypoint_type=EntrypointType.MODULE_PATH)
        print(f"MLflow:  {runs}")
        print(f"Prefect: {prefect_ui()}")
        print(f"The review form is in Prefect: Deployments, {study.model_name}, Run, Custom run.")
        print("Stop with Ctrl-C.", flush=True)
        serve(form, limit=1, print_starting_message=False)  # type: ignore[arg-type]
