"""The password of a study's own MLflow and Prefect UIs. Every account on a machine can reach its loopback."""

import fcntl
import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from cxr.study import Study

USER = "admin"


def password_file(study: Study) -> Path:
    return study.local / "password"


def credentials(study: Study) -> str:
    """As `USER:PASSWORD`. The password is made on first use."""
    study.local.mkdir(exist_ok=True)
    folder = study.root.stat()
    is_shared = bool(folder.st_mode & stat.S_ISGID)
    with os.fdopen(os.open(password_file(study), os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # two commands that start together must agree
        # Each time, since a study may be shared or copied later. Only the file's owner can.
        with suppress(PermissionError):
            if is_shared:
                os.fchown(file.fileno(), -1, folder.st_gid)
            os.fchmod(file.fileno(), 0o660 if is_shared else 0o600)
        if not (password := file.read().strip()):
            password = secrets.token_hex(16)
            file.write(password + "\n")
    return f"{USER}:{password}"
