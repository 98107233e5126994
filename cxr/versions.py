"""The version of each result that is kept. Raise one when a change of code changes that result.

A study then redoes just that work after an upgrade. `tests/e2e/test_golden.py` fails if a result changes and its
version does not.
"""

from pathlib import Path

from cxr.files import file_digest, value_digest

PIXEL_CACHE = "1"
FEATURE_CACHE = "1"
GUARD = "1"
GATE = "3"  # with the scoring and the shortcut probes that give it its evidence
DRIFT = "3"
STAGES = {
    "ingest": f"3.{PIXEL_CACHE}",
    "validate": "3",
    "split": "4",
    "train": f"5.{FEATURE_CACHE}.{GUARD}",
    "calibrate": "3",
    "evaluate": "3",
}


def source_digest() -> str:
    """Tells two builds of one release apart, and makes nothing stale. In a checkout the flows lie elsewhere."""
    files = sorted(file for file in Path(__file__).parent.rglob("*.py") if file.parent.name != "flows")
    return value_digest([file_digest(file) for file in files])[:12]
