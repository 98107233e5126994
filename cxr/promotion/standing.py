"""What `cxr status` and `cxr predict` ask of the registry. A command that changes it asks again, to spare them."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cxr.errors import CxrError
from cxr.services.mlflow.answer_cache import answered, store_state
from cxr.services.mlflow.location import has_store
from cxr.study import Study

if TYPE_CHECKING:
    from cxr.services.mlflow.registry import Registry


def standing(study: Study) -> dict[str, Any]:
    """`verdict` is that of the challenger's last review, or else of the champion's."""

    def ask(registry: "Registry") -> dict[str, Any]:
        from cxr.promotion.decision_log import reconciled_log

        log = reconciled_log(study, registry)
        version = log.challenger or log.champion
        verdict = registry.verdict(version) if version else None
        return {"champion": log.champion, "challenger": log.challenger, "verdict": verdict, "verdict_on": version}

    nothing = dict.fromkeys(["champion", "challenger", "verdict", "verdict_on"])
    return answered(study, "standing", ask) if has_store(study) else nothing


def version_of(study: Study, ref: str) -> int:
    """`ref` is a number or an alias."""

    def ask(registry: "Registry") -> int:
        from cxr.promotion.decision_log import DecisionLog

        log = DecisionLog(registry)
        if (version := log.champion if ref == "champion" else log.challenger) is None:
            raise CxrError(f"The study of {registry.name} has no {ref}. See what it has: cxr status")
        return version

    return int(ref) if ref.isdecimal() else answered(study, ref, ask)


def facts_of(study: Study, version: int) -> dict[str, Any]:
    """Its `digest`, what it `accepted`, and its `folder` unless a server holds that."""

    def ask(registry: "Registry") -> dict[str, Any]:
        facts = {"digest": registry.digest(version), "accepted": registry.accepted(version).model_dump(mode="json")}
        return facts | {"folder": str(registry.folder_on_disk(version) or "")}

    return answered(study, f"version {version}", ask)


def ask_again(study: Study) -> None:
    with suppress(CxrError, OSError):  # the command that needs the answer reports the fault
        for alias in ("champion", "challenger") if store_state(study) else ():
            if standing(study)[alias]:
                facts_of(study, version_of(study, alias))
