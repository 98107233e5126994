"""The little that cxr asks of git."""

import os
import shutil
import subprocess
from pathlib import Path

from cxr.errors import CxrError


def start_repository(folder: Path) -> None:
    if not shutil.which("git"):
        raise CxrError("A study is a git repository, and git is not on PATH. Install git.")
    _git(folder, "init", "--quiet", "--initial-branch=main")


def commit_everything(folder: Path, message: str) -> None:
    """Under cxr's own name, so that it works where git has no identity."""
    _git(folder, "add", "--all")
    identity = ["-c", "user.name=cxr", "-c", "user.email=cxr@localhost", "-c", "commit.gpgsign=false"]
    _git(folder, *identity, "commit", "--quiet", "--no-verify", "--message", message)


def _git(folder: Path, *arguments: str) -> None:
    # Inside a git hook these would point at another repository.
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    result = subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise CxrError(f"git failed in {folder}: {result.stderr.strip()}")
