"""The review flow: a decision taken from a form in the Prefect UI."""

from pathlib import Path
from typing import Literal

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Failed

from cxr.errors import CxrError
from cxr.promotion.decisions import approve, reject
from cxr.study import Study

FORM = "the Prefect form"  # the account that runs the flow is the server's, and says nothing of who submitted it


@flow(name="cxr-review", persist_result=False)
def review(
    version: int,
    decision: Literal["approve", "reject"],
    by: str,
    reason: str,
    override: bool = False,
    study_folder: str = ".",
) -> State[None] | None:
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
        return Failed(message=str(refusal))
    get_run_logger().info("Decision %d is recorded. The champion is version %s.", taken.number, taken.champion)
    return None
