"""A study's deployments, named so that no other study on the server has the same."""

import os
import socket
from collections.abc import Collection
from typing import Any

from cxr.flows.server import is_own_server
from prefect import Flow, serve
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter, FlowRunFilter, WorkPoolFilter
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Schedule
from prefect.types.entrypoint import EntrypointType

from cxr.files import value_digest
from cxr.study import Study

RUNS_AT_ONCE = 2  # so that a form is answered during a retraining. Retrainings queue for the study's lock


def deployment_name(study: Study) -> str:
    """Copies of a study share their settings and key, so on a shared server only their place tells them apart."""
    return study.model_name if is_own_server(study) else f"{study.model_name}-{_place_digest(study)}"


def review_artifact_key(study: Study) -> str:
    return f"{deployment_name(study).lower().replace('_', '-')}-review"


def deployment_of(
    study: Study, flow: Flow[..., Any], schedule: Schedule | None = None, **parameters: Any
) -> RunnerDeployment:
    return flow.to_deployment(  # type: ignore[return-value]
        deployment_name(study),
        schedule=schedule,
        parameters={"study_folder": str(study.root), **parameters},
        tags=[_host()],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def serve_deployments(deployments: list[RunnerDeployment], limit: int) -> None:
    print("Stop with Ctrl-C.", flush=True)
    # Not paused at the end, so that a run that falls due meanwhile is made up for.
    serve(*deployments, limit=limit, pause_on_shutdown=False, print_starting_message=False)


def clear_leftovers(study: Study, flows: Collection[Flow[..., Any]], former_name: str) -> None:
    """Before these flows are deployed. `former_name` is what cxr 0.2 called their deployments."""
    if is_own_server(study):
        _drop_runs_of_the_original(study)
    else:
        _delete_renamed_deployments(study, [flow.name for flow in flows], former_name)


def _drop_runs_of_the_original(study: Study) -> None:
    """A copy of a study brings along the runs that were scheduled in it, and those name the old folder."""
    ours = DeploymentFilter.model_validate({"name": {"any_": [study.model_name]}})
    scheduled = FlowRunFilter.model_validate({"state": {"type": {"any_": ["SCHEDULED"]}}})
    with get_client(sync_client=True) as client:
        while foreign := [
            run
            for run in client.read_flow_runs(deployment_filter=ours, flow_run_filter=scheduled)
            if run.parameters.get("study_folder") != str(study.root)
        ]:
            for run in foreign:
                client.delete_flow_run(run.id)


def _delete_renamed_deployments(study: Study, flow_names: list[str], former_name: str) -> None:
    """This folder's, from cxr 0.2, which gave them no tag, or from before `task.name` changed."""
    flows = FlowFilter.model_validate({"name": {"any_": flow_names}})
    untagged = {"name": {"any_": [former_name]}, "tags": {"is_null_": True}}
    of_this_place = {"name": {"like_": f"-{_place_digest(study)}"}}
    with get_client(sync_client=True) as client:
        renamed = [
            deployment
            for criteria in map(DeploymentFilter.model_validate, (untagged, of_this_place))
            for deployment in client.read_deployments(flow_filter=flows, deployment_filter=criteria)
            if deployment.name != deployment_name(study)
            and deployment.parameters.get("study_folder") == str(study.root)
        ]
        for deployment in renamed:
            client.delete_deployment(deployment.id)  # and with it the runs that it had scheduled
        for pool in {deployment.work_pool_name for deployment in renamed if deployment.work_pool_name}:
            if not client.read_deployments(work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [pool]}})):
                client.delete_work_pool(pool)


def _place_digest(study: Study) -> str:
    return value_digest([_host(), str(study.root)])[:8]


def _host() -> str:
    """A container sets CXR_HOST, since its own name changes whenever it is made anew."""
    return os.environ.get("CXR_HOST") or socket.gethostname()
