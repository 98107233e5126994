"""Rendering a self-contained page. Everything is escaped, so users' text stays text."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from numpy.typing import NDArray
from PIL import Image


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["count"] = "{:,}".format
    return environment.get_template(template).render(values)


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def thumbnail(pixels: NDArray[np.uint8], side: int) -> str:
    content = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).resize((side, side), Image.Resampling.LANCZOS).save(content, "JPEG", quality=85)
    return data_url(content.getvalue(), "image/jpeg")
