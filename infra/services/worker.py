"""Makes the work pool and the deployments of the study in CXR_STUDY, then runs them."""

import os
import subprocess
import sys
from pathlib import Path

from cxr.flows.deployments import RUNS_AT_ONCE, clear_leftovers, deployment_name
from cxr.flows.monitor import monitor
from cxr.flows.retrain import retrain
from cxr.flows.review import review
from cxr.flows.schedule_record import recording_schedule
from prefect.cli import app as prefect_command
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.workers.process import ProcessWorker

from cxr.study import Study
from cxr.study.schedule_state import sole_scheduler


def main() -> None:
    study = Study(Path(os.environ["CXR_STUDY"]))
    # The pool has the same name, because a worker takes every run in its pool and reaches only its own study.
    name = deployment_name(study)
    with sole_scheduler(study):
        # `prefect work-pool create` would have the server ask GitHub for the kinds of pool.
        template = ProcessWorker.get_default_base_job_template()
        with get_client(sync_client=True) as client:
            client.create_work_pool(
                WorkPoolCreate(name=name, type="process", base_job_template=template), overwrite=True
            )
        variables = {"CXR_DEPLOYMENT": name, "CXR_STUDY": str(study.root)}
        subprocess.run(["prefect", "--no-prompt", "deploy", "--all"], env=os.environ | variables, check=True)
        clear_leftovers(study, [retrain, review, monitor], former_name=os.environ["CXR_NAME"])
        with recording_schedule(study, os.environ["CXR_CRON"], os.environ["CXR_TIMEZONE"]):
            # In this process, so that the lock lasts exactly as long as the worker.
            sys.argv[1:] = (
                f"worker start --pool {name} --type process --limit {RUNS_AT_ONCE} --with-healthcheck".split()
            )
            prefect_command()


if __name__ == "__main__":
    main()
