"""Giving a study of an earlier release the settings, inputs and outputs that stages have gained since."""

import io
import json
import re
from typing import Any

from ruamel.yaml import YAML

from cxr.files import write_text
from cxr.recipes import sections_in_use
from cxr.study import Study
from cxr.study.params import edit_settings, read_settings
from cxr.study.preset_files import params_text, pipeline_text, write_plot_templates


def upgrade_files(study: Study) -> list[str]:
    """Only adds, so the user's values, comments and own stages stay. Returns the files that changed."""
    changed = {"dvc.yaml": _add_entries(study), "params.yaml": _add_sections(study) | _add_keys(study)}
    write_plot_templates(study.root)
    return [name for name in reversed(changed) if changed[name]]


def _add_sections(study: Study) -> bool:
    """DVC stops on a section that a stage lists and the file lacks."""
    absent = type(study.settings).model_fields.keys() - study.settings.model_fields_set - {"model_card"}
    usual = params_text("custom").split("\n\n")
    paragraphs = [text for text in usual if absent.intersection(re.findall(r"^(\w+):", text, re.MULTILINE))]
    if paragraphs:
        write_text(study.params, "\n\n".join([study.params.read_text("utf-8-sig").rstrip(), *paragraphs]) + "\n")
    return bool(paragraphs)


def _add_keys(study: Study) -> bool:
    """Or on a key. Each is written with the value that it has while it is left out."""
    settings, stages = read_settings(study.params), YAML(typ="safe").load(study.root / "dvc.yaml")["stages"].values()
    listed = {entry for stage in stages for entry in stage.get("params", []) if isinstance(entry, str)}
    values, written = (_by_key(settings.model_dump(exclude_unset=unset)) for unset in (False, True))
    if absent := sorted(listed & values.keys() - written.keys()):
        edit_settings(study.params, [f"{key}={json.dumps(values[key])}" for key in absent])
    return bool(absent)


def _by_key(sections: dict[str, Any]) -> dict[str, Any]:
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def _add_entries(study: Study) -> bool:
    path, yaml = study.root / "dvc.yaml", YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.width = 200
    pipeline = yaml.load(path)
    current = YAML(typ="safe").load(pipeline_text(sorted(sections_in_use(study.settings))))
    stages = current["stages"]
    if changed := "code" not in pipeline["stages"]:
        pipeline["stages"].insert(0, "code", yaml.load(pipeline_text())["stages"]["code"])
    for name, shipped in stages.items():
        for kind in shipped.keys() & {"deps", "params", "outs", "metrics"} if name in pipeline["stages"] else ():
            entries = pipeline["stages"][name].setdefault(kind, [])
            listed = {entry if isinstance(entry, str) else next(iter(entry)) for entry in entries}
            new = [entry for entry in shipped[kind] if isinstance(entry, str) and entry not in listed]
            entries.extend(new)
            changed |= bool(new)
    templates = {title: plot.get("template") for entry in current["plots"] for title, plot in entry.items()}
    for title, plot in (
        item for entry in pipeline.get("plots", []) if isinstance(entry, dict) for item in entry.items()
    ):
        # DVC's own would draw all findings as one.
        if study.settings.task.findings and templates.get(title) and plot.get("template") in (None, "confusion"):
            plot["template"], changed = templates[title], True
    if changed:
        text = io.StringIO()
        yaml.dump(pipeline, text)
        write_text(path, text.getvalue())
    return changed
