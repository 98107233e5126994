"""The study's registered model: its versions, its aliases and its log of decisions."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from cxr import formats
from cxr.errors import CxrError
from cxr.files import file_digest
from cxr.model.folder import ModelSpec, as_registered
from cxr.process.progress import logger
from cxr.services.mlflow.packaging import LOADER
from cxr.services.mlflow.runs import PROVENANCE, Runs
from cxr.services.mlflow.store import artifact_root, as_default_store, connected, tracking_uri
from cxr.settings import Accepted
from cxr.study import Study

MODEL_FOLDER = "artifacts/model"
_START_OF_OURS, _END_OF_OURS = "**State: ", "\n\ncxr rewrites the lines above. Add any notes below."


class Registry:
    def __init__(self, study: Study, client: MlflowClient) -> None:
        self._study, self._client, self._runs = study, client, Runs(study, client)
        self.name = study.model_name

    @classmethod
    @contextmanager
    def of(cls, study: Study) -> Iterator["Registry"]:
        with connected(study) as client:
            yield cls(study, client)

    def register(self, run_id: str, spec: ModelSpec, commit: Callable[[], str]) -> int:
        """The version that holds this run's model, made now if there is none."""
        tags = self._client.get_run(run_id).data.tags
        about = f"{'Reports ' * spec.has_several}{spec.subject} on chest radiographs."
        about += " Trained on synthetic phantoms." * spec.synthetic
        if (model := self._model()) is None:
            self._client.create_registered_model(self.name, description=about)
        elif re.fullmatch(r"(.* against|Reports) .* on chest radiographs\.( Trained on .*)?", model.description or ""):
            self._client.update_registered_model(self.name, about)  # unless a person has written it
        if same := self._search(f"tags.`cxr.model` = '{tags['cxr.model']}'"):
            return min(int(version.version) for version in same)
        kept = {name: tags[name] for name in ("cxr.model", "cxr.recipe", "cxr.synthetic", "cxr.data_version")}
        kept |= {"cxr.weights": spec.weights_sha256, "cxr.commit": commit(), "cxr.loader": file_digest(LOADER)}
        model_id = tags["cxr.logged_model"]
        # MLflow looks the logged model up in its default store, whatever the client's is.
        with as_default_store(self._study):
            made = self._client.create_model_version(self.name, f"models:/{model_id}", run_id, kept, model_id=model_id)
        name = f"version {made.version}: {spec.architecture}" + " (synthetic)" * spec.synthetic
        self._client.update_run(run_id, name=name)
        return int(made.version)

    def same_network(self, version: int) -> set[int]:
        """The versions with this one's weights, whatever their thresholds."""
        weights = self.require(version).tags["cxr.weights"]
        return {int(found.version) for found in self._search(f"tags.`cxr.weights` = '{weights}'")}

    def versions(self) -> list[int]:
        return sorted(int(found.version) for found in self._search())

    def latest(self) -> int | None:
        return max(self.versions(), default=None)

    def aliases(self) -> dict[str, int]:
        model = self._model()
        return {alias: int(version) for alias, version in model.aliases.items()} if model else {}

    def point(self, alias: str, version: int | None) -> None:
        if self.aliases().get(alias) == version:
            return
        if version is None:
            self._client.delete_registered_model_alias(self.name, alias)
        else:
            self._client.set_registered_model_alias(self.name, alias, str(version))

    def verdict(self, version: int) -> str | None:
        """For display. An approval reads the review itself."""
        return self.require(version).tags.get("cxr.verdict")

    def show_verdict(self, version: int, verdict: str) -> None:
        if self.verdict(version) != verdict:
            self._client.set_model_version_tag(self.name, str(version), "cxr.verdict", verdict)

    def describe(self, version: int, state: str, lines: list[str], tags: Mapping[str, str]) -> None:
        """For display. What a person has written under cxr's own lines, or in their place, stays."""
        found = self.require(version)
        before = found.description or ""
        theirs = (
            before.partition(_END_OF_OURS)[2] if before.startswith(_START_OF_OURS) else f"\n\n{before}" * bool(before)
        )
        text = "\n".join([f"{_START_OF_OURS}{state}.**\n", *lines]) + _END_OF_OURS + theirs
        try:
            if text != before:
                self._client.update_model_version(self.name, str(version), text)
            for name in (name for name in tags if found.tags.get(name) != tags[name]):
                self._client.set_model_version_tag(self.name, str(version), name, tags[name])
        except MlflowException as error:  # only a copy, which must not hold up a decision
            logger.warning("Version %s could not be described in MLflow: %s", version, error)

    def recipe(self, version: int) -> str:
        return str(self.require(version).tags["cxr.recipe"])

    def made(self, version: int) -> str:
        return datetime.fromtimestamp(self.require(version).creation_timestamp // 1000, UTC).isoformat()

    def architecture(self, version: int) -> str:
        return str(self._run_data(version).params.get("architecture", self.recipe(version)))

    def is_synthetic(self, version: int) -> bool:
        return bool(self.require(version).tags["cxr.synthetic"] == "True")

    def test_auc(self, version: int) -> float | None:
        """By image."""
        return self._run_data(version).metrics.get("test.auc")  # type: ignore[no-any-return]

    def _run_data(self, version: int) -> Any:
        return self._client.get_run(str(self.require(version).run_id)).data

    def commit(self, version: int) -> str | None:
        return self.require(version).tags.get("cxr.commit")

    def digest(self, version: int) -> str:
        return str(self.require(version).tags["cxr.model"])

    def provenance(self, version: int) -> dict[str, Any]:
        content = json.loads(self._runs.read(str(self.require(version).run_id), PROVENANCE))
        return formats.current_provenance(f"The provenance of version {version}", content)

    def accepted(self, version: int) -> Accepted:
        """From the settings that it was trained with, for a model folder that does not say."""
        settings = self.provenance(version)["settings"]
        return Accepted(**{name: settings[f"data.{name}"] for name in Accepted.model_fields})

    @contextmanager
    def folder(self, version: int) -> Iterator[Path]:
        """The version's model folder, only to be read. That of a server is a passing copy."""
        with TemporaryDirectory() as scratch:
            folder = self.folder_on_disk(version) or self._files(version).download_artifacts(MODEL_FOLDER, scratch)
            yield as_registered(Path(folder), version, self.digest(version))

    def folder_on_disk(self, version: int) -> Path | None:
        files = self._files(version)
        return Path(files.artifact_dir, MODEL_FOLDER) if isinstance(files, LocalArtifactRepository) else None

    def renew_loaders(self) -> None:
        """Gives each version today's file for `mlflow.pyfunc.load_model` to run. Its model folder is not touched."""
        for found in self._search():
            if found.tags.get("cxr.loader") != file_digest(LOADER):
                try:
                    self._files(int(found.version)).log_artifact(str(LOADER))
                    self._client.set_model_version_tag(self.name, str(found.version), "cxr.loader", file_digest(LOADER))
                except (MlflowException, OSError) as error:  # a reader, or a rollback, must not be stopped by this
                    logger.warning("Version %s could not be updated for mlflow.pyfunc: %s", found.version, error)

    def log_length(self) -> int | None:
        """How many decisions there are at least. None if there is no registered model."""
        model = self._model()
        return int(model.tags.get("cxr.decisions", 0)) if model else None

    def note_log_length(self, length: int) -> None:
        self._client.set_registered_model_tag(self.name, "cxr.decisions", str(length))

    def log_entries(self) -> list[dict[str, str]]:
        entries: list[dict[str, str]] = []
        while entry := self._client.get_experiment_by_name(self._entry_name(len(entries) + 1)):
            entries.append({name[4:]: value for name, value in entry.tags.items() if name.startswith("cxr.")})
        return entries

    def claim_entry(self, number: int, fields: Mapping[str, str]) -> bool:
        """False if someone else took the number. An experiment's name is unique, and its tags are made with it."""
        self._runs.require_key()
        tags = {f"cxr.{name}": value for name, value in fields.items()}
        tags["mlflow.note.content"] = f"An entry in the decision log of {self.name}. Do not delete it. See: cxr history"
        try:
            self._client.create_experiment(self._entry_name(number), artifact_root(self._study), tags)
        except MlflowException as error:
            if error.error_code == "RESOURCE_ALREADY_EXISTS":
                return False
            raise
        return True

    def _search(self, *conditions: str) -> list[ModelVersion]:
        return self._client.search_model_versions(" and ".join([f"name = '{self.name}'", *conditions]))

    def _files(self, version: int) -> Any:
        location = self._client.get_model_version_download_uri(self.name, str(version))
        return get_artifact_repository(location, tracking_uri(self._study))

    def _entry_name(self, number: int) -> str:
        return f"{self.name} decision {number:04}"

    def _model(self) -> RegisteredModel | None:
        try:
            return self._client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise

    def require(self, version: int) -> ModelVersion:
        try:
            return self._client.get_model_version(self.name, str(version))
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                raise CxrError(f"{self.name} has no version {version}. See what it has: cxr status") from error
            raise
