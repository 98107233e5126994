"""The MLflow and Prefect UIs of one study, and the review form in the latter."""

from cxr.flows.server import prefect_api, prefect_ui, until_stopped

from cxr.services.mlflow.ui import mlflow_ui
from cxr.study import Study


def serve_interfaces(study: Study, mlflow_port: int, prefect_port: int) -> None:
    """Starts only the servers that the environment does not name."""
    with until_stopped(), prefect_api(study, prefect_port) as wait_for_prefect, mlflow_ui(study, mlflow_port) as runs:
        from cxr.flows.deployments import clear_leftovers, deployment_of, serve_deployments
        from cxr.flows.review import review

        wait_for_prefect()
        clear_leftovers(study, [review], former_name=study.model_name)
        form = deployment_of(study, review)
        print(f"MLflow:  {runs}")
        print(f"Prefect: {prefect_ui(study)}")
        print(f"The review form is in Prefect: Deployments, {form.name}, Run, Custom run.")
        serve_deployments([form], limit=1)
