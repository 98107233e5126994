"""Serving a study's deployments from this process, the retraining on a schedule."""

from cxr.flows.server import prefect_api, prefect_ui, until_stopped

from cxr.errors import CxrError
from cxr.study import Study
from cxr.study.schedule_state import sole_scheduler


def serve_schedule(study: Study, cron: str, timezone: str, port: int) -> None:
    if study.inbox and study.inbox.parent == study.root:
        study.inbox.mkdir(exist_ok=True)
    with until_stopped(), sole_scheduler(study), prefect_api(study, port) as wait_for_prefect:
        from cxr.flows.deployments import RUNS_AT_ONCE, clear_leftovers, deployment_of, serve_deployments
        from cxr.flows.monitor import monitor
        from cxr.flows.retrain import retrain
        from cxr.flows.review import review
        from cxr.flows.schedule_record import recording_schedule
        from prefect.schedules import Cron

        try:
            schedule = Cron(cron, timezone=timezone)
        except ValueError as error:
            raise CxrError(f"--cron is {cron!r}, but needs five fields, such as '0 2 1 * *' for each month.") from error
        wait_for_prefect()
        retraining = deployment_of(study, retrain, schedule, unattended=True)
        forms = [deployment_of(study, review), deployment_of(study, monitor)]
        with recording_schedule(study, cron, timezone):
            clear_leftovers(study, [retrain, review, monitor], former_name=study.model_name)
            print(f"Retraining {retraining.name} at '{cron}', {timezone} time. Inbox: {study.inbox or 'none'}")
            print(f"Prefect: {prefect_ui(study)}")
            serve_deployments([retraining, *forms], RUNS_AT_ONCE)
