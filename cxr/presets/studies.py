"""The files of a new study."""

from pathlib import Path

from jinja2 import StrictUndefined, Template
from ruamel.yaml import YAML

from cxr.config import FinetuneSettings, SweepSettings

_FOLDER = Path(__file__).parent
_USUAL = {
    "shares": [0.7, 0.2, 0.1],
    "recipes": ["finetune"],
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
!/outputs/metrics.json
"""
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
    source = (_FOLDER / "params.yaml.j2").read_text(encoding="utf-8")
    template: Template = Template(source, undefined=StrictUndefined, keep_trailing_newline=True)
    return template.render(_USUAL | values, name=preset, finetune=FinetuneSettings(), sweep=SweepSettings())


def pipeline_text() -> str:
    return (_FOLDER / "pipeline.yaml").read_text(encoding="utf-8")
