"""Finding a backbone's pretrained weights. If they cannot be had, nothing takes their place."""

from pathlib import Path
from pickle import UnpicklingError

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file

from cxr.errors import CxrError, PassingFault
from cxr.networks.chest_encoders import CHEST_ENCODERS
from cxr.networks.timm_backbone import TimmBackbone, description_of
from cxr.process.progress import logger
from cxr.settings import WEIGHTS_SUFFIX

HUB_FILE = "model.safetensors"


def load_pretrained(entry: str, folder: Path) -> TimmBackbone:
    """`entry` is a timm or Hub name, or the path from `folder` of a file that is named after its architecture."""
    name, path = locate(entry, folder)
    try:
        # With `weights_only`, torch reads tensors and runs no code from the file.
        tensors = load_file(path) if path.suffix == WEIGHTS_SUFFIX else torch.load(path, "cpu", weights_only=True)
        backbone = TimmBackbone(name, tensors)
    except (SafetensorError, UnpicklingError, EOFError, RuntimeError, KeyError) as error:
        cause = " ".join(str(error).strip("\"'").split())[:300]
        raise CxrError(
            f"{path} does not give the backbone {name}: {cause}. Replace the file, or delete it if it was downloaded."
        ) from error
    if encoder := CHEST_ENCODERS.get(entry):
        backbone.expect_input([encoder.mean] * 3, [encoder.deviation] * 3)
    return backbone


def locate(entry: str, folder: Path) -> tuple[str, Path]:
    """The backbone's full name and its file. The hub is asked only for what its cache lacks."""
    if entry.endswith(WEIGHTS_SUFFIX):
        path = folder / Path(entry).expanduser()
        if not path.is_file():
            raise CxrError(f"The backbone {entry} is no file. Give its path from the study's folder, or in full.")
        return path.stem, path

    if encoder := CHEST_ENCODERS.get(entry):
        return encoder.backbone, _from_the_hub(entry, encoder.file, entry)
    description = description_of(entry)
    name = f"{entry.partition('.')[0]}.{description.tag}"
    if entry not in (name, name.partition(".")[0]) or not description.hf_hub_id:
        raise CxrError(f"timm has no pretrained weights named {entry}. Check the name, or give a weights file.")
    return name, _from_the_hub(description.hf_hub_id, HUB_FILE, name)


def _from_the_hub(repository: str, file: str, name: str) -> Path:
    if isinstance(cached := try_to_load_from_cache(repository, file), str):
        return Path(cached)
    logger.info(f"Downloading {repository} from the Hugging Face Hub")
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the hub's client passes on those of its HTTP library, as from a proxy
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200] or type(error).__name__
        raise PassingFault(
            f"The pretrained weights of {name} are not on this machine, and could not be downloaded "
            f"({cause}). Run `cxr weights` on a connected "
            "machine and bring its cache here, or train without them: cxr run -S 'train.recipes=[pneumonia-cnn]'"
        ) from error
