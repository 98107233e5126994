"""The layouts of public sets, as rows of settings."""

import re
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from ruamel.yaml import YAML


class Layout(BaseModel):
    name: str
    path_pattern: re.Pattern[str] | None = None
    tables: list[str] = []
    columns: dict[str, str | list[str] | Literal[False]] = {}
    other_images: re.Pattern[str] | None = None
    also_has: list[str] = []
    labels: dict[str, str] = {}
    kinds: dict[str, str] = {}
    lists_findings: bool = False
    box_side: int | None = None


@cache
def layouts() -> list[Layout]:
    return [Layout(**row) for row in YAML(typ="safe").load(Path(__file__).with_name("layouts.yaml"))]
