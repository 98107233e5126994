"""DVC's own files, read and written without DVC, which is slow to import."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from configobj import ConfigObj
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from cxr.errors import CxrError
from cxr.files import replacing
from cxr.services import git
from cxr.study import RAW, Study, artifacts

CODE = "code"  # the stage that tells DVC of an upgrade


def _read(path: Path) -> Any:
    try:
        return YAML(typ="safe").load(path) if path.is_file() else {}
    except YAMLError as error:
        raise CxrError(
            f"{path} is not valid YAML. Correct it, or after a conflict in git: git checkout HEAD -- {path.name}"
        ) from error


def _write(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        YAML().dump(content, draft)


def locked_files(study: Study, stage: str, kind: str) -> dict[str, str]:
    """The MD5 of each of a stage's `deps` or `outs`, by path."""
    entries = _read(study.root / "dvc.lock").get("stages", {}).get(stage, {}).get(kind, [])
    return {entry["path"]: str(entry.get("md5", "")) for entry in entries}


def locked_stages(lock: Path) -> set[str]:
    """Those whose entry is whole."""
    return {name for name, stage in _read(lock).get("stages", {}).items() if stage.get("outs") or not stage.get("deps")}


def locked_ledger(study: Study) -> str | None:
    return locked_files(study, "split", "outs").get(artifacts.LEDGER.path)


def ledgers_in_history(study: Study) -> list[str]:
    """The MD5 of each ledger that a commit names, newest first."""
    if not (study.is_own_repository and (study.home / ".git").exists()):
        return []
    named = rf"path: {artifacts.LEDGER.path}\n(?:[ +-] +hash: md5\n)?(?:-.*\n)*[ +] +md5: (\w+)"
    return list(dict.fromkeys(re.findall(named, git.history_of(study.home, "dvc.lock"))))


def unlock_stages(study: Study, is_gone: Callable[[str], bool]) -> None:
    """Forgets the stages that name such an output, so that DVC neither asks for it nor fetches it again."""
    lock = _read(study.root / "dvc.lock")
    stages = lock.get("stages", {})
    gone = [name for name, stage in stages.items() if any(is_gone(out["md5"]) for out in stage.get("outs", []))]
    if gone:
        _write(study.root / "dvc.lock", lock | {"stages": {name: stages[name] for name in stages if name not in gone}})


def point_data_at(study: Study, version: str) -> None:
    if pointer := _read(study.root / f"{RAW}.dvc"):
        _write(study.root / f"{RAW}.dvc", pointer | {"outs": [{"md5": version, "hash": "md5", "path": study.raw.name}]})


def committed_data_version(study: Study, commit: str) -> str | None:
    pointer = YAML(typ="safe").load(git.committed(study.root, commit, f"{RAW}.dvc"))
    return str(pointer["outs"][0]["md5"]) if pointer else None


def cache_folder(study: Study) -> Path:
    """Where the objects are, by the study's own settings."""
    settings = [ConfigObj(str(study.home / ".dvc" / name), encoding="utf-8") for name in ("config.local", "config")]
    folder = next((named for setting in settings if (named := setting.get("cache", {}).get("dir"))), "cache")
    return (study.home / ".dvc" / Path(folder).expanduser()).resolve() / "files/md5"


def ingested_version(study: Study) -> str:
    """DVC's hash of the data that the outputs were made from."""
    return locked_files(study, "ingest", "deps").get(RAW, "")


def data_version(study: Study) -> str | None:
    """DVC's hash of the data as last added."""
    pointer = _read(study.root / f"{RAW}.dvc")
    return str(pointer["outs"][0]["md5"]) if pointer else ingested_version(study) or None


def stage_parameters(study: Study, stage: str) -> list[str]:
    """The keys and sections of `params.yaml` that a stage depends on."""
    listed = _read(study.root / "dvc.yaml")["stages"][stage].get("params", [])
    return [key for key in listed if isinstance(key, str)]


def recorded_code_versions(study: Study) -> dict[str, str]:
    return dict(_read(study.code_versions))
