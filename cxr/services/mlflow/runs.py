"""MLflow runs that are keyed by their content, so that logging one twice logs it once."""

import getpass
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from cxr.cohort.fingerprints import StudyKey
from cxr.errors import CxrError
from cxr.services.mlflow.store import artifact_root, connected
from cxr.study import Study

PROVENANCE = "provenance.json"


class Runs:
    def __init__(self, study: Study, client: MlflowClient) -> None:
        self._study = study
        self.client = client
        if study.key.is_file():  # reading, as for a prediction, needs none
            self.require_key()

    @classmethod
    @contextmanager
    def of(cls, study: Study) -> Iterator["Runs"]:
        with connected(study) as client:
            yield cls(study, client)

    def require_key(self) -> str:
        """Its id. No run or decision is added to a store without the key of the study that it belongs to."""
        key_id, name = StudyKey(self._study.key).id, self._study.model_name
        experiment = self.client.get_experiment_by_name(name)
        if experiment and experiment.tags.get("cxr.key_id") != key_id:
            raise CxrError(
                f"In this MLflow store, {name} belongs to a study with another key. "
                "Restore data/key with `dvc pull`, or give this study its own task.name."
            )
        return key_id

    def finished(self, **tags: object) -> list[Run]:
        """Newest first, also those deleted in the UI, which still happened. Each keyword is a tag, less its `cxr.`."""
        return self.with_status("FINISHED", **tags)

    def with_status(self, status: str, **tags: object) -> list[Run]:
        experiment = self.client.get_experiment_by_name(self._study.model_name)
        if experiment is None:
            return []
        conditions = [f"tags.`cxr.{name}` = '{value}'" for name, value in tags.items()]
        query = " and ".join([f"attributes.status = '{status}'", *conditions])
        found: list[Run] = []
        token = None
        while True:
            page = self.client.search_runs([experiment.experiment_id], query, ViewType.ALL, page_token=token)
            found += page
            if not (token := page.token):
                return found

    @contextmanager
    def logging(self, name: str, parent: str | None = None, **tags: object) -> Iterator[str]:
        """Yields a new run's id. The run counts only once the block has ended well. Tags are as for `finished`."""
        run_id = self.start(name, None, tags, parent)
        yield run_id
        self.client.set_terminated(run_id)

    def start(self, name: str, started: int | None, tags: Mapping[str, object], parent: str | None = None) -> str:
        """`started` is in milliseconds since 1970."""
        named = {"mlflow.user": getpass.getuser(), "mlflow.source.name": "cxr", "mlflow.parentRunId": parent}
        given = {tag: text for tag, text in (named | _own_tags(name, tags)).items() if text}
        return str(self.client.create_run(self._experiment_id(), started, given).info.run_id)

    def rename(self, run_id: str, name: str, tags: Mapping[str, object]) -> None:
        self.client.log_batch(run_id, tags=[RunTag(*tag) for tag in _own_tags(name, tags).items() if tag[1]])

    def log(
        self, run_id: str, params: Mapping[str, Any], metrics: list[tuple[str, float, int]], files: Mapping[str, bytes]
    ) -> None:
        """Each metric is a name, a value and a step."""
        now = int(time.time() * 1000)
        self.client.log_batch(
            run_id,
            metrics=[Metric(name, value, now, step) for name, value, step in metrics],
            params=[Param(name, str(value)) for name, value in params.items()],
        )
        if not files:
            return
        with TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            self.client.log_artifacts(run_id, folder)

    def read(self, run_id: str, name: str) -> bytes:
        with TemporaryDirectory() as folder:
            return Path(self.client.download_artifacts(run_id, name, folder)).read_bytes()

    def _experiment_id(self) -> str:
        key_id, name = self.require_key(), self._study.model_name
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            tags = {"mlflow.experimentKind": "custom_model_development", "cxr.key_id": key_id}
            return self.client.create_experiment(name, artifact_root(self._study), tags)
        if experiment.lifecycle_stage != "active":
            raise CxrError(
                f"The MLflow experiment {name} was deleted. "
                f"Restore it: mlflow experiments restore -x {experiment.experiment_id}"
            )
        return str(experiment.experiment_id)


def _own_tags(name: str, tags: Mapping[str, object]) -> dict[str, str]:
    return {"mlflow.runName": name + " (synthetic)" * bool(tags["synthetic"])} | {
        f"cxr.{tag}": str(value) for tag, value in tags.items()
    }
