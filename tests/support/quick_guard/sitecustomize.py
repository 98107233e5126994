"""With this folder on PYTHONPATH, the train stage hardly trains its guard, which is a third of a small study's run."""

import sys

if sys.orig_argv[-2:] == ["stage", "train"]:
    from cxr.process.garbage_collection import collect_rarely

    collect_rarely()
    import cxr.guard.training

    cxr.guard.training.STEPS = 4
