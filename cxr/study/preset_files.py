"""The files of a new study."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template
from ruamel.yaml import YAML

from cxr.files import write_text
from cxr.labels.finding_rules import USUAL_NEGATIVES
from cxr.labels.vocabulary import usual_names
from cxr.recipes import RECIPES, SECTIONS
from cxr.study import artifacts

_FOLDER = Path(__file__).with_name("presets")
DEMO_PATIENTS = 560


def params_text(preset: str) -> str:
    values = YAML(typ="safe").load(_FOLDER / "presets.yaml")[preset]
    values |= {"usual_names": usual_names, "usual_negatives": USUAL_NEGATIVES}
    return template_text("params.yaml.j2", **values, name=preset, all_recipes=RECIPES, sections=SECTIONS.values())


def pipeline_text(sections: Iterable[str] = SECTIONS) -> str:
    return template_text("dvc.yaml.j2", sections=sections)


def write_plot_templates(root: Path) -> None:
    """Where DVC looks for them. One that is there may be the user's own by now."""
    for template in _FOLDER.glob("*_by_finding.json"):
        if not (target := root / ".dvc/plots" / template.name).exists():
            write_text(target, template.read_text(encoding="utf-8"))


def gitignore_text() -> str:
    return template_text("gitignore.j2", kept=artifacts.copied_to("git"))


def template_text(template: str, **values: Any) -> str:
    source = (_FOLDER / template).read_text(encoding="utf-8")
    return str(Template(source, undefined=StrictUndefined, keep_trailing_newline=True).render(values))
