"""Reading `params.yaml` into settings, and editing it as `-S key=value` asks."""

import difflib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError, create_model, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from cxr.errors import CxrError
from cxr.files import write_text
from cxr.recipes import RECIPES, SECTIONS, require_few_candidates
from cxr.settings import Settings, Several, TrainSettings

_RecipeName: Any = Literal[tuple(RECIPES)]
_Train = create_model("Train", __base__=TrainSettings, recipes=(Several[_RecipeName], [next(iter(RECIPES))]))
_sections: dict[str, Any] = {name: (section, section()) for name, section in SECTIONS.items()}
_validators: dict[str, Any] = {"few_candidates": model_validator(mode="after")(require_few_candidates)}
WithRecipes = create_model("Settings", __base__=Settings, __validators__=_validators, train=_Train, **_sections)


def read_settings(path: Path) -> Settings:
    return _checked(_parse(path.read_bytes(), path.name, YAML(typ="safe", pure=True)), path.name)


def settings_without_a_study(findings: Sequence[str]) -> Settings:
    """The usual ones, for a model of these findings, or without any for labels such as yes and no."""
    from cxr.study.preset_files import params_text  # which needs this module

    document = YAML(typ="safe").load(params_text("custom"))
    if findings:
        task = document["task"]
        whole = {"positive": [findings[0], *task["positive"]], "negative": task["negative"]}
        own = {name: whole if len(findings) == 1 else {} for name in findings}
        document["task"] = {"name": task["name"], "findings": own}
    return _checked(document, "The model's task")


def edit_settings(path: Path, assignments: Sequence[str]) -> None:
    """Keeps the file's comments, and writes nothing unless the result is valid."""
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 200
    yaml.representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    document = _parse(path.read_bytes(), path.name, yaml)
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        *parents, name = key.strip().split(".")
        section = document
        for parent in parents:
            section = section.setdefault(parent, {}) if isinstance(section, dict) else None
        if not isinstance(section, dict):
            raise CxrError(f"-S {assignment}: {'.'.join(parents)} is not a section of {path.name}. Check the key.")
        section[name] = _parse(text.encode(), f"-S {assignment}", yaml)
    edited = io.StringIO()
    yaml.dump(document, edited)
    _checked(YAML(typ="safe", pure=True).load(edited.getvalue()), f"{path.name} with -S")
    write_text(path, edited.getvalue())


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def _parse(content: bytes, source: str, yaml: YAML) -> Any:
    try:
        # DVC reads the same file, and only as UTF-8.
        return yaml.load(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise CxrError(f"{source} is not UTF-8 text. Save it as UTF-8.") from error
    except YAMLError as error:
        raise CxrError(f"{source} is not valid YAML: {error}\nCorrect it and try again.") from error


def _checked(document: Any, source: str) -> Settings:
    try:
        return WithRecipes.model_validate(document)
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(problem)}" for problem in error.errors())
        raise CxrError(f"{source} is not valid:\n{problems}\nCorrect it and try again.") from error


def _explain(problem: Mapping[str, Any]) -> str:
    location = [part for part in problem["loc"] if isinstance(part, str) and part != "[key]"]
    key = ".".join(location) or "the file"
    if problem["type"] == "missing":
        return f"{key} is missing"
    if problem["type"] == "extra_forbidden":
        section: Any = WithRecipes
        for part in location[:-1]:
            section = get_args(section)[1] if get_origin(section) is dict else section.model_fields[part].annotation
        assert issubclass(section, BaseModel)
        close = difflib.get_close_matches(location[-1], section.model_fields, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        return f"{key} (set to {problem['input']!r}) is unknown.{hint} Allowed: {', '.join(section.model_fields)}"
    if problem["type"] == "model_type":
        return f"{key} is {problem['input']!r}, but must be a section of `key: value` lines"
    rule = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{key}: {rule}" if isinstance(problem["input"], dict) else f"{key} is {problem['input']!r}: {rule}"
