"""The files of a new study."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template
from ruamel.yaml import YAML

from cxr.recipes import NAMES, RECIPES, SECTIONS
from cxr.study import artifacts

_FOLDER = Path(__file__).with_name("presets")
_USUAL = {
    "shares": [0.7, 0.2, 0.1],
    "recipes": NAMES[:1],
    "epochs": "null",
    "batch_size": "null",
    "lr": "null",
    "augmentation": "null",
    "approval": "manual",
}
DEMO_PATIENTS = 520

# To DVC, `/data/*` would also match the folder itself, and hide the .dvc files in it.
GITIGNORE = """\
# Anything else here may name patients, so git takes only what is listed.
/*
!/.dvc/
!/.dvcignore
!/.gitignore
!/*.md
!/*.yaml
!/dvc.lock
!/data/
/data/?*
!/data/*.dvc
!/outputs/
/outputs/?*
""" + "".join(f"!/{artifact.path}\n" for artifact in artifacts.copied_to("git"))
# DVC's index holds file names, and would otherwise go to a folder that every user of the machine can read.
DVC_CONFIG = """\
[core]
    analytics = false
    check_update = false
    autostage = true
    site_cache_dir = .cxr/dvc
"""
DVCIGNORE = ".cxr/\n__pycache__/\n.DS_Store\n"


def params_text(preset: str) -> str:
    values = YAML(typ="safe").load(_FOLDER / "presets.yaml")[preset]
    return _render("params.yaml.j2", **_USUAL | values, name=preset, all_recipes=RECIPES, sections=SECTIONS.values())


def pipeline_text(sections: Iterable[str] = SECTIONS) -> str:
    return _render("dvc.yaml.j2", sections=sections)


def _render(template: str, **values: Any) -> str:
    source = (_FOLDER / template).read_text(encoding="utf-8")
    return str(Template(source, undefined=StrictUndefined, keep_trailing_newline=True).render(values))
