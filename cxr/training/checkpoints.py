"""The state of a training after its last epoch, so that a stopped one goes on from there."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from cxr.files import replacing
from cxr.process.progress import logger


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    # In memory first, since torch hides a full disk behind an error of its own.
    content = io.BytesIO()
    torch.save(state, content)
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())


def load_checkpoint(path: Path) -> dict[str, Any] | None:
    if not path.is_file():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:  # torch writes checksums, but does not read them
                return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception:  # damaged bytes raise nearly every type there is
        pass
    logger.warning(f"the checkpoint {path.name} is damaged, so its training starts again.")
    return None
