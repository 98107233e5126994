"""The version of each result that is kept. Raise one when a change of code changes that result.

A study then redoes just that work after an upgrade. `tests/e2e/test_golden.py` fails if a result changes and its
version does not.
"""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from cxr.files import file_digest, value_digest

PIXEL_CACHE = "1"
FEATURE_CACHE = "1"
GUARD = "1"
GATE = "3"  # with the scoring and the shortcut probes that give it its evidence
DRIFT = "3"
STAGES = {
    "ingest": f"3.{PIXEL_CACHE}",
    "validate": "5",
    "split": "4",
    "train": f"5.{FEATURE_CACHE}.{GUARD}",
    "calibrate": "3",
    "evaluate": "3",
}


@cache
def source_digest(*packages: str) -> str:
    """Tells two builds of one release apart, and makes nothing stale. In a checkout the flows lie elsewhere."""
    files = (file for package in packages or [""] for file in Path(__file__).parent.joinpath(package).rglob("*.py"))
    return value_digest([file_digest(file) for file in sorted(files) if file.parent.name != "flows"])[:12]


@cache
def software_digest() -> str:
    """Of all that a network's scores depend on."""
    libraries = map(version, ("torch", "timm", "onnxruntime", "pillow"))
    return value_digest([source_digest("imaging", "networks", "guard", "model"), *libraries])[:12]
