"""Serving a study's deployments from this process, the retraining on a schedule."""

import sys

from cxr.flows.server import prefect_api, prefect_ui, until_stopped

from cxr.errors import CxrError
from cxr.study import Study

RUNS_AT_ONCE = 2  # so that a form is answered during a retraining. Retrainings queue for the study's lock


def serve_schedule(study: Study, cron: str, timezone: str, port: int) -> None:
    if study.inbox and study.inbox.parent == study.root:
        study.inbox.mkdir(exist_ok=True)
    with until_stopped(), prefect_api(study, port) as wait_for_prefect:
        from cxr.flows.monitor import monitor
        from cxr.flows.notices import load_block
        from cxr.flows.retrain import retrain
        from cxr.flows.review import review
        from prefect import serve
        from prefect.schedules import Cron
        from prefect.types.entrypoint import EntrypointType

        try:
            schedule = Cron(cron, timezone=timezone)
        except ValueError as error:
            raise CxrError(f"--cron is {cron!r}, but needs five fields, such as '0 2 1 * *' for each month.") from error
        wait_for_prefect()
        _drop_runs_of_the_original(study)
        for slug in study.settings.automation.notify:
            try:
                load_block(slug)
            except CxrError as error:  # this server's UI may be where the user means to make it
                print(f"warning: {error}", file=sys.stderr)

        here, by_module = {"study_folder": str(study.root)}, EntrypointType.MODULE_PATH
        deployments = [
            retrain.to_deployment(
                study.model_name, schedule=schedule, parameters=here | {"unattended": True}, entrypoint_type=by_module
            ),
            *(
                form.to_deployment(study.model_name, parameters=here, entrypoint_type=by_module)
                for form in (review, monitor)
            ),
        ]
        print(f"Retraining {study.model_name} at '{cron}', {timezone} time. Inbox: {study.inbox or 'none'}")
        print(f"Prefect: {prefect_ui()}")
        print("Stop with Ctrl-C.", flush=True)
        # Not paused at the end, so that a run that falls due meanwhile is made up for.
        serve(*deployments, limit=RUNS_AT_ONCE, pause_on_shutdown=False, print_starting_message=False)  # type: ignore[arg-type]


def _drop_runs_of_the_original(study: Study) -> None:
    """A copy of a study brings along the runs that were scheduled in it, and those name the old folder."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter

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
