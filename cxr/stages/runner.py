"""What surrounds every stage when DVC runs it."""

import ctypes
import importlib
import platform
import sys
from operator import attrgetter

from cxr.errors import CxrError
from cxr.integrations.dvc_files import stage_parameters
from cxr.params import read_settings
from cxr.study import Study

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def run_stage(study: Study, name: str) -> None:
    settings = study.settings
    if name in ("train", "evaluate"):
        keep_freed_memory()
    importlib.import_module(f"cxr.stages.{name}").run(study)
    # DVC would record the new settings beside the old result.
    now = read_settings(study.params)
    if any(value(now) != value(settings) for value in map(attrgetter, stage_parameters(study, name))):
        raise CxrError(f"params.yaml changed while {name} ran, so its result is discarded. Start again: cxr run")
    if name in ("train", "evaluate"):
        _track(study, name)


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, which must zero it again at the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _track(study: Study, stage: str) -> None:
    """The files are the truth, so an MLflow outage must not cost a trained model."""
    from cxr.integrations import tracking

    try:
        (tracking.track_training if stage == "train" else tracking.track_candidate)(study)
    except Exception as error:  # each artifact store has errors of its own
        print(f"warning: not tracked in MLflow, which the next `cxr run` makes up for: {error}", file=sys.stderr)
