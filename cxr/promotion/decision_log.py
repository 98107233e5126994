"""The decision log. It is the truth about the champion, and the registry's aliases follow it."""

import getpass
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from cxr import formats
from cxr.errors import CxrError
from cxr.files import timestamp, value_digest
from cxr.journal.entries import Journal
from cxr.study import Study

if TYPE_CHECKING:
    from cxr.services.mlflow.registry import Registry

LONGEST_NAME, LONGEST_REASON = 200, 2000  # MLflow cuts a longer tag without a word


class Decision(BaseModel):
    format: int = formats.DECISION
    number: int
    action: Literal["approve", "reject", "rollback"]
    version: int
    champion: int | None  # after this decision
    by: str
    account: str
    when: str
    reason: str
    verdict: str | None = None
    override: bool = False
    cautions: list[str] = []
    review: str | None = None  # the id of its MLflow run
    evidence: dict[str, str | int | None] = {}


class DecisionLog:
    """Reading it changes nothing."""

    def __init__(self, registry: "Registry") -> None:
        self._registry = registry
        self._read()

    @property
    def champions(self) -> list[int]:
        """Those not rolled back, oldest first. The first is the anchor and the last reigns."""
        stack: list[int] = []
        for decision in self.decisions:
            if decision.action == "approve":
                stack.append(decision.version)
            elif decision.action == "rollback":
                stack = stack[:-1] if decision.champion else []
        return stack

    @property
    def champion(self) -> int | None:
        return self.champions[-1] if self.champions else None

    @property
    def challenger(self) -> int | None:
        """The version that waits for its first decision."""
        version = self._registry.aliases().get("challenger")
        return None if version and self.last_on(version) else version

    def state_of(self, version: int) -> str:
        if (last := self.last_on(version)) is None:
            return "waits for a decision" if version == self.challenger else "superseded without a decision"
        approved = "champion" if version == self.champion else "former champion"
        return {"approve": approved, "reject": "rejected", "rollback": "rolled back"}[last.action]

    def taken_elsewhere(self, study: Study) -> list[dict[str, Any]]:
        """The decisions that the study's journal knows and this store lacks, oldest first."""
        known = [fact for fact in Journal(study).facts("decisions") if fact["model"] == study.model_name]
        here = DecisionLog(self._registry).facts  # read second, since someone may be deciding just now
        return sorted((fact for fact in known if fact not in here), key=lambda fact: fact["when"])

    def last_on(self, version: int, action: str | None = None) -> Decision | None:
        return next((d for d in reversed(self.decisions) if d.version == version and action in (None, d.action)), None)

    def append(self, by: str, reason: str, via: str = "", **fields: Any) -> Decision:
        """Succeeds only if nothing was decided since this log was read."""
        for option, text, longest in (("--by", by, LONGEST_NAME), ("--reason", reason, LONGEST_REASON)):
            if not 0 < len(text.strip()) <= longest:
                raise CxrError(f"{option} needs 1 to {longest:,} characters, and has {len(text.strip()):,}.")
        decision = Decision(
            number=len(self.decisions) + 1,
            by=by.strip(),
            reason=reason.strip(),
            account=getpass.getuser() + f", through {via}" * bool(via),
            when=timestamp(),
            **fields,
        )
        entry = {name: json.dumps(value, ensure_ascii=False) for name, value in decision.model_dump().items()}
        # First a harmless write, which stops an account that may only read the model.
        self._registry.note_log_length(len(self.decisions))
        won = self._registry.claim_entry(decision.number, entry | {"seal": value_digest([self._seal, entry])})
        self._read()
        if not won:
            other = self.decisions[decision.number - 1]
            raise CxrError(
                f"Your decision was not recorded: {other.by} just chose to {other.action} version {other.version}. "
                "See it with `cxr history`, then: cxr review"
            )
        return decision

    def _read(self) -> None:
        noted = self._registry.log_length()
        entries = self._registry.log_entries()
        if len(entries) < (noted or 0) or (entries and noted is None):
            lost = "The registered model" if noted is None else f"Decision {len(entries) + 1}"
            raise CxrError(
                f"{lost} was deleted or renamed in MLflow. Restore it, or start anew under another task.name."
            )
        self.decisions: list[Decision] = []
        self.facts: list[dict[str, Any]] = []
        self._seal = ""
        for number, entry in enumerate(entries, start=1):
            formats.require_known("The decision log", int(entry.get("format", formats.DECISION)), formats.DECISION)
            # MLflow lets tags be edited, so each entry is sealed with the hash of itself and the one before.
            seal = entry.pop("seal", "")
            if seal != value_digest([self._seal, entry]):
                raise CxrError(
                    f"Decision {number} was altered in MLflow after it was made. Restore the store from a backup."
                )
            self._seal = seal
            self.decisions.append(Decision(**{name: json.loads(value) for name, value in entry.items()}))
            fact = self.decisions[-1].model_dump(include={"action", "version", "champion", "when"})
            self.facts.append(fact | {"model": self._registry.name, "seal": seal})


def reconciled_log(study: Study, registry: "Registry") -> DecisionLog:
    """Reads the log, and brings the journal and the registry into line with it and with this release."""
    log = DecisionLog(registry)
    with suppress(CxrError, OSError):  # without git, a later command adds them
        Journal(study).add("decisions", log.facts)
    registry.renew_loaders()
    if log.decisions and registry.log_length() != len(log.decisions):
        registry.note_log_length(len(log.decisions))
    if (challenger := registry.aliases().get("challenger")) and log.last_on(challenger):
        registry.point("challenger", None)
    champion = log.champion if log.champion in registry.versions() else None
    if log.decisions and registry.aliases().get("champion") != champion:
        registry.point("champion", champion)
        return reconciled_log(study, registry)  # the alias may have been right, and this log out of date
    return log
