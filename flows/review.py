"""The review flow: a decision taken from a form in the Prefect UI."""

from pathlib import Path
from typing import Literal

from cxr.flows.names import rename_run
from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed

from cxr.errors import CxrError
from cxr.promotion.decisions import approve, reject
from cxr.study import Study

FORM = "the Prefect form"  # the account that runs the flow is the server's, and says nothing of who submitted it


@flow(name="cxr-review", flow_run_name="{decision} version {version}", persist_result=False)
def review(
    version: int,
    decision: Literal["approve", "reject"],
    by: str,
    reason: str,
    override: bool = False,
    study_folder: str = ".",
) -> State[None]:
    """Record the board's decision on a version, as `cxr approve` and `cxr reject` do.

    Args:
        version: The version that the review page names.
        decision: Approving makes it the champion.
        by: Who takes the decision.
        reason: Why. It stays in the log for good, so name no patient.
        override: Approve although the gate's verdict is not a pass, or the network was turned down before.
        study_folder: The study. Leave it as it is.
    """
    try:
        study = Study.around(Path(study_folder))
        taken = (
            approve(study, version, by, reason, override, via=FORM)
            if decision == "approve"
            else reject(study, version, by, reason, via=FORM)
        )
    except CxrError as refusal:
        # These name versions and hashes, never images, and the person at the form has no terminal.
        message = str(refusal).replace("add --override", "submit the form again with Override on")
        rename_run(f"REFUSED: {decision} version {version}")
        get_run_logger().warning("Nothing was recorded. %s", message)
        # A failed run would end in a traceback, as if cxr had crashed.
        return Cancelled(name="Refused", message=f"Nothing was recorded. {message}")
    champion = f"version {taken.champion}" if taken.champion else "none"
    message = f"Decision {taken.number} is recorded. Champion: {champion}."
    get_run_logger().info(message)
    return Completed(name="Approved" if decision == "approve" else "Rejected", message=message)
