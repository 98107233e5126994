"""How a run ended. While nothing changes, the next run can say the same without starting any service."""

from contextlib import suppress

from pydantic import BaseModel

from cxr.files import file_digest, value_digest
from cxr.journal.entries import Journal
from cxr.promotion.decision_log import Decision
from cxr.promotion.other_scorers import table_digests
from cxr.promotion.review_record import Reviewed
from cxr.services.mlflow.answer_cache import recall, remember
from cxr.study import Study


class Outcome(BaseModel):
    reviewed: Reviewed
    decision: Decision | None  # the last one on this version, whenever it was made
    champion: int | None


def settings_and_results(study: Study) -> list[str]:
    return [file_digest(study.root / name) for name in ("params.yaml", "dvc.lock")]


def remember_outcome(study: Study, state: str | None, outcome: Outcome) -> None:
    """`state` is that of the store from which the outcome was read."""
    remember(study, state, _question(study), outcome.model_dump(mode="json"))


def last_outcome(study: Study) -> Outcome | None:
    """If the settings, the results, the journal and the registry are as they were. DVC may still find a stage stale."""
    with suppress(FileNotFoundError):
        if (known := recall(study, _question(study))) and (outcome := Outcome(**known)).reviewed.page.is_file():
            return outcome
    return None


def _question(study: Study) -> str:
    return value_digest(["outcome", settings_and_results(study), Journal(study).all_entries(), table_digests(study)])
