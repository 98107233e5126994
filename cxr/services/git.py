"""The little that cxr asks of git. It commits under its own name, so that it works where git has no identity."""

import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from cxr.errors import CxrError, PassingFault

_AS_CXR = ["-c", "user.name=cxr", "-c", "user.email=cxr@localhost", "-c", "commit.gpgsign=false"]
_REFSPEC = "refs/tags/{prefix}*:refs/tags/{prefix}*"


def start_repository(folder: Path) -> None:
    if not shutil.which("git"):
        raise CxrError("A study is a git repository, and git is not on PATH. Install git.")
    _git(folder, "init", "--quiet", "--initial-branch=main")


def stage(folder: Path, path: str) -> None:
    _git(folder, "add", "--all", "--", path)


def commit_everything(folder: Path, message: str) -> None:
    stage(folder, ".")
    _git(folder, *_AS_CXR, "commit", "--quiet", "--no-verify", "--message", message)


def commit_aside(folder: Path, files: list[str], message: str) -> str:
    """HEAD with these files as they are now. It is on no branch, and the user's index and files are not touched."""
    with TemporaryDirectory() as scratch:
        index = f"{scratch}/index"
        _git(folder, "read-tree", "HEAD", index=index)
        _git(folder, "add", "--force", "--", *files, index=index)
        tree = _git(folder, "write-tree", index=index)
    if tree == _git(folder, "rev-parse", "HEAD^{tree}"):
        return _git(folder, "rev-parse", "HEAD")
    return _git(folder, *_AS_CXR, "commit-tree", tree, "-p", "HEAD", "-m", message)


def has_commit(folder: Path, commit: str) -> bool:
    return _git(folder, "cat-file", "--batch-check=%(objecttype)", given=commit) == "commit"


def tag(folder: Path, name: str, commit: str) -> None:
    _git(folder, "update-ref", f"refs/tags/{name}", commit)


def tags(folder: Path, prefix: str) -> list[str]:
    return _git(folder, "for-each-ref", "--format=%(refname:lstrip=2)", f"refs/tags/{prefix}").split()


def tag_message(folder: Path, name: str) -> str:
    return _git(folder, "cat-file", "tag", f"refs/tags/{name}").partition("\n\n")[2]


def tag_first_commit(folder: Path, name: str, message: str) -> None:
    """Every branch has that commit, so any fetch or push takes the tag along. Made twice, it is the same tag."""
    commits = _git(folder, "rev-list", "--max-parents=0", "--ignore-missing", "HEAD").split()
    if commits:
        content = f"object {commits[-1]}\ntype commit\ntag {name}\ntagger cxr <cxr@localhost> 0 +0000\n\n{message}\n"
        tag(folder, name, _git(folder, "mktag", given=content))
        set_option(folder, "push.followTags", "true")


def set_option(folder: Path, name: str, value: str) -> None:
    _git(folder, "config", name, value)


def always_fetch_tags(folder: Path) -> None:
    """`git pull origin main` would leave them behind."""
    for remote in _git(folder, "remote").split():
        if not _git(folder, "config", "--default=", f"remote.{remote}.tagOpt"):
            set_option(folder, f"remote.{remote}.tagOpt", "--tags")


def history_of(folder: Path, file: str) -> str:
    """Its changes on every branch and tag, newest first."""
    options = ["--all", "--full-history", "--patch", "--no-color", "--no-ext-diff", "--format="]
    return _git(folder, "log", *options, "--", file)


def committed(folder: Path, commit: str, file: str) -> str:
    """Empty if the commit has no such file."""
    return _git(folder, "cat-file", "--batch=", given=f"{commit}:{file}").removesuffix(f"{commit}:{file} missing")


def discard_changes(folder: Path, file: str) -> None:
    _git(folder, "checkout", "--quiet", "HEAD", "--", file)


def copy_commit(source: Path, commit: str, folder: Path) -> None:
    """A repository of its own, with no remote through which it could write into the source."""
    start_repository(folder)
    _git(folder, "fetch", "--quiet", "--no-write-fetch-head", str(source), commit)
    _git(folder, "reset", "--quiet", "--hard", commit)


def pull(folder: Path, remote: str, tag_prefix: str) -> None:
    """Only forwards, so that git stops rather than merge or overwrite anything."""
    _require_remote(folder, remote)
    branch = _git(folder, "branch", "--show-current")
    if not branch:
        raise CxrError("automation.git_remote is set, but the study is on no branch. Choose one: git switch BRANCH")
    _git(folder, "fetch", "--quiet", remote, _REFSPEC.format(prefix=tag_prefix), failure=PassingFault)
    _git(folder, "fetch", "--quiet", remote, branch, failure=PassingFault)
    _git(folder, "merge", "--quiet", "--ff-only", "FETCH_HEAD")


def push_tags(folder: Path, remote: str, *prefixes: str) -> None:
    _require_remote(folder, remote)
    refspecs = [_REFSPEC.format(prefix=prefix) for prefix in prefixes]
    _git(folder, "push", "--quiet", remote, *refspecs, failure=PassingFault)


def _require_remote(folder: Path, remote: str) -> None:
    if remote not in _git(folder, "remote").split():
        raise CxrError(f"automation.git_remote is {remote!r}, and git has no such remote. Add it: git remote add")


def _git(folder: Path, *arguments: str, given: str = "", failure: type[CxrError] = CxrError, index: str = "") -> str:
    # Inside a git hook these would point at another repository.
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    environment |= {"GIT_TERMINAL_PROMPT": "0"} | ({"GIT_INDEX_FILE": index} if index else {})
    command = ["git", *arguments]
    result = subprocess.run(command, cwd=folder, env=environment, input=given, capture_output=True, text=True)
    if result.returncode:
        raise failure(f"git failed in {folder}: {result.stderr.strip()}")
    return result.stdout.strip()
