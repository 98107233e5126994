"""How much the test split had been used when a model was scored on it."""

from dataclasses import dataclass
from datetime import UTC, datetime

from cxr.journal.looks import Look, recorded_looks
from cxr.promotion.decision_log import DecisionLog
from cxr.services.mlflow.runs import Runs
from cxr.study import Study


@dataclass(frozen=True)
class UseOfTest:
    look: int  # its place among the looks since the last promotion on a pass
    in_all: int
    other_thresholds: int  # at which this network had been scored before


def use_of_test(study: Study, log: DecisionLog, own: Look) -> UseOfTest:
    """A look keeps its place whatever is tried later, so going back to an earlier model gains and loses nothing."""
    looks = all_looks(study)
    when = next((look.when for look in looks if look.identity == own.identity), own.when)
    passes = (past.when for past in log.decisions if past.action == "approve" and past.verdict == "pass")
    since = max((approved for approved in passes if approved < when), default="")
    others = [look for look in looks if look.identity != own.identity]
    before = [look for look in others if look.when <= when]
    return UseOfTest(
        look=1 + sum(look.when > since for look in before),
        in_all=1 + len(others),
        other_thresholds=len({tuple(look.cuts) for look in before if look.network == own.network} - {tuple(own.cuts)}),
    )


def all_looks(study: Study) -> list[Look]:
    """Each once, oldest first. MLflow may know more than the journal, as after an upgrade or in a clone."""
    looks = recorded_looks(study)
    with Runs.of(study) as runs:
        for run in runs.finished(kind="candidate"):
            model, test_set = run.data.tags["cxr.model"], run.data.tags["cxr.test_set"]
            when = datetime.fromtimestamp(run.info.start_time // 1000, UTC).isoformat()
            known = next((look for look in looks if (look.model, look.test_set) == (model, test_set)), None)
            unknown = Look(model=model, network=model, cuts=[], test_set=test_set, when=when)
            looks.append((known or unknown).model_copy(update={"when": when}))
    first: dict[str, Look] = {}
    for look in sorted(looks, key=lambda look: look.when):
        first.setdefault(look.identity, look)
    return list(first.values())
