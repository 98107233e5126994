"""The Prefect flows. Call `use_study_home` before importing one: Prefect reads its settings at import."""

import os

from cxr.study import Study


def use_study_home(study: Study) -> None:
    settings = {
        "PREFECT_HOME": str(study.local / "prefect"),
        "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "true",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
        # cxr says itself what is happening. Prefect's log is in its UI.
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    }
    for name, value in settings.items():
        os.environ.setdefault(name, value)
    (study.local / "prefect").mkdir(parents=True, exist_ok=True)
