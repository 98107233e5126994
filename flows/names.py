"""Names for Prefect's runs, in place of its random ones."""

from datetime import datetime
from pathlib import Path

from prefect.client.orchestration import get_client
from prefect.runtime import flow_run


def name_of_run() -> str:
    """Until it has a result to be named by."""
    study = Path(flow_run.parameters["study_folder"]).resolve().name
    return f"{study}, {datetime.now():%Y-%m-%d %H:%M}"


def rename_run(name: str) -> None:
    with get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, name=name)
