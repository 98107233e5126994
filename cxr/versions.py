"""The version of each result that is kept. Raise one when a change of code changes that result.

A study then redoes just that work after an upgrade. `tests/e2e/test_golden.py` fails if a result changes and its
version does not.
"""

STAGES = {"ingest": 1, "validate": 1, "split": 1, "train": 1, "calibrate": 1, "evaluate": 1}
PIXEL_CACHE = 1
FEATURE_CACHE = 1
GUARD = 1
GATE = 1  # with the scoring and the shortcut probes that give it its evidence
DRIFT = 1
