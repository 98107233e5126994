"""What the study's own MLflow store has answered, kept until its file changes. Importing MLflow takes a second."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from cxr.files import read_json, value_digest, write_json
from cxr.services.mlflow.location import NAMED_SERVER, database
from cxr.study import Study
from cxr.versions import source_digest

if TYPE_CHECKING:
    from cxr.services.mlflow.registry import Registry

Json = TypeVar("Json")
SQLITE_HEADER = 100  # bytes, among them a count of the file's changes


def answered(study: Study, question: str, ask: Callable[["Registry"], Json]) -> Json:
    """The answer must depend on nothing but the store and the `question`."""
    if (known := recall(study, question)) is not None:
        return known  # type: ignore[no-any-return]
    from cxr.services.mlflow.registry import Registry

    state = store_state(study)  # first, so that a change during the question voids its answer
    with Registry.of(study) as registry:
        answer = ask(registry)
    remember(study, state, question, answer)
    return answer


def store_state(study: Study) -> str | None:
    """None if a change would not show, as with a server."""
    if NAMED_SERVER or not database(study).is_file():
        return None
    with database(study).open("rb") as file:
        header = file.read(SQLITE_HEADER).hex()
    log = database(study).with_name("mlflow.db-wal")
    files = [
        (own.st_size, own.st_mtime_ns)
        for path in (database(study), log, study.key)
        if path.is_file() and (own := path.stat())
    ]
    return value_digest([header, files, str(study.home), study.model_name, source_digest()])


def recall(study: Study, question: str) -> Any:
    return _answers(study, store_state(study)).get(question)


def remember(study: Study, state: str | None, question: str, answer: Any) -> None:
    if state:
        with suppress(OSError):  # a reader may have no leave to write
            write_json(study.registry_answers, {state: _answers(study, state) | {question: answer}})


def _answers(study: Study, state: str | None) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(read_json(study.registry_answers).get(state, {}))
    return {}
