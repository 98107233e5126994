"""Moving data through a DVC remote. One holds patient data, so only a remote that the user named is ever used."""

import subprocess
import sys
from subprocess import DEVNULL

from cxr.errors import CxrError, PassingFault
from cxr.process.end_with_parent import before_exec
from cxr.services.dvc.files import cache_folder, locked_ledger
from cxr.services.dvc.repo import opened, remotes
from cxr.study import RAW, Study, artifacts


def pull_data(study: Study, remote: str) -> None:
    """A ledger that is here stays, since it may be ahead of the one that `dvc.lock` names."""
    targets = [name for name in (f"{RAW}.dvc", "data/key.dvc") if (study.root / name).is_file()]
    if locked_ledger(study) and not artifacts.LEDGER.at(study).exists():
        targets.append(artifacts.LEDGER.path)
    transfer(study, "pull", remote, *targets)


def fill_from_cache(study: Study, other: Study) -> None:
    """Checks out the other study from this one's cache, reading each file against its hash."""
    # Given here and not in a file, where DVC takes only ASCII.
    source = {"url": str(cache_folder(study).parent.parent), "verify": True}
    with opened(other, config={"remote": {"cxr-source": source}}) as repo:
        repo.pull(remote="cxr-source")


def transfer(study: Study, direction: str, remote: str, *targets: str) -> None:
    """`direction` is push or pull."""
    if remote not in remotes(study):
        raise CxrError(f"automation.{direction} is {remote!r}, and DVC has no such remote. Add it: dvc remote add")
    command = [sys.executable, "-m", "dvc", direction, f"--remote={remote}", *targets]
    if subprocess.run(command, cwd=study.root, stdin=DEVNULL, stdout=DEVNULL, preexec_fn=before_exec).returncode:
        raise PassingFault(f"`dvc {direction}` failed on the remote {remote}, for the cause given above. Then: cxr run")
