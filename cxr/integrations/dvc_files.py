"""What `dvc.yaml` and `dvc.lock` say. Reading them needs no DVC, which is slow to import."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from cxr.errors import CxrError
from cxr.study import LEDGER, RAW, Study


def _read(path: Path) -> Any:
    return YAML(typ="safe").load(path) if path.is_file() else {}


def stage_inputs(study: Study) -> dict[str, set[str]]:
    """The stages in the order of `dvc.yaml`, each with the stages whose outputs it reads."""
    stages = _read(study.root / "dvc.yaml")["stages"]
    makers = {
        output if isinstance(output, str) else next(iter(output)): name
        for name, stage in stages.items()
        for output in stage.get("outs", [])
    }
    return {name: {makers[dep] for dep in stage.get("deps", []) if dep in makers} for name, stage in stages.items()}


def stages_until(study: Study, last: str | None) -> list[str]:
    names = list(stage_inputs(study))
    if last is not None and last not in names:
        raise CxrError(f"dvc.yaml has no stage {last!r}. Choose one of: {', '.join(names)}.")
    return names[: names.index(last) + 1] if last else names


def _locked_md5(study: Study, stage: str, kind: str, path: str) -> str | None:
    entries = _read(study.root / "dvc.lock").get("stages", {}).get(stage, {}).get(kind, [])
    return next((str(entry["md5"]) for entry in entries if entry["path"] == path), None)


def locked_stages(lock: Path) -> set[str]:
    """Those whose entry is whole."""
    return {name for name, stage in _read(lock).get("stages", {}).items() if stage.get("outs") or not stage.get("deps")}


def locked_outputs(study: Study, stage: str) -> list[str]:
    return [entry["path"] for entry in _read(study.root / "dvc.lock").get("stages", {}).get(stage, {}).get("outs", [])]


def locked_ledger(study: Study) -> str | None:
    return _locked_md5(study, "split", "outs", LEDGER)


def ingested_version(study: Study) -> str:
    """DVC's hash of the data that the outputs were made from."""
    return _locked_md5(study, "ingest", "deps", RAW) or ""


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
