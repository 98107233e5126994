"""What the folders above an image say: its split, its class, or that it is no image at all."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from cxr.labels.finding_rules import Finding, is_undecided
from cxr.labels.layouts import layouts
from cxr.labels.vocabulary import NEGATION, plain

_SPLITS = {
    "train": r"train(ing)?|chexpert.* \(train \d\)",
    "val": r"(val|valid|validate|validation|dev)",
    "test": r"(test|testing|hold[ _-]?out)",
}
_SAYS_NOTHING = re.compile(r"images?(_\d+)?|imgs?|data|files|dicom|dcm|png|jpe?g|cxr_png", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(manual|left|right|(lung|infection)[ _-]?)?masks?|segmentations?", re.IGNORECASE)
_SYSTEM_FILE = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini|@eaDir", re.IGNORECASE)
OVERLAY_ENDING, RESULT_ENDING = ".gradcam.png", ".cxr.dcm"


def why_never_an_image(path: str) -> str:
    file = PurePosixPath(path)
    if any(_SYSTEM_FILE.fullmatch(part) for part in file.parts):
        return "a system or hidden file"
    if any(_MASK_FOLDER.fullmatch(part) for part in file.parent.parts) or re.search(r"[_-]mask$", file.stem.lower()):
        return "a mask"
    if file.name.endswith(OVERLAY_ENDING):
        return "an overlay from cxr predict"
    if file.name.endswith(RESULT_ENDING):
        return "a result from cxr predict"
    if any(layout.other_images and layout.other_images.search(f"/{path}") for layout in layouts()):
        return "not a chest radiograph, by its folder"
    return ""


def _split_named(folder: str) -> str:
    suffix = r"([ _-]?(set|data|images))?"
    return next((name for name, pattern in _SPLITS.items() if re.fullmatch(f"({pattern}){suffix}", folder.lower())), "")


def given_split(path: str) -> str:
    return next((split for folder in PurePosixPath(path).parent.parts[::-1] if (split := _split_named(folder))), "")


def class_folders(paths: Sequence[str]) -> list[str]:
    """For each image of one batch, the folders that could name its class, joined by slashes.

    A folder around the whole batch is the name of the set, as in `Tuberculosis/Normal/`, unless it is the only one.
    """
    parents = [PurePosixPath(path).parent.parts for path in paths]
    chains = [[name for name in own if not _split_named(name) and not _SAYS_NOTHING.fullmatch(name)] for own in parents]
    shared = 0
    while chains and all(len(chain) > shared and chain[shared] == chains[0][shared] for chain in chains):
        shared += 1
    if all(len(chain) == shared for chain in chains):
        shared = max(shared - 1, 0)
    chains = [chain[shared:] for chain in chains]
    # Exports number their folders, so `0` and `1` are classes only where they are all that there is.
    numbered_classes = {chain[0] for chain in chains if chain} == {"0", "1"}
    return [
        "/".join(name for depth, name in enumerate(chain) if not name.isdigit() or (numbered_classes and depth == 0))
        for chain in chains
    ]


def folder_labels(
    batch: Sequence[str], finding: Finding, others: Sequence[Finding] = ()
) -> list[tuple[str, int | None]]:
    """The label and class that each of one batch's `class_folders` gives. `others` are the task's findings."""
    named = {
        folders: {
            name: value for name in folders.split("/") if (value := finding.class_of(name, catch_all=False)) is not None
        }
        for folders in set(batch)
    }
    # A class of `*` would match any folder, so it counts only beside a folder that is a class by name.
    names = {name for folders in named for name in folders.split("/")}
    catch_all = any(own.class_of(name, catch_all=False) is not None for own in (finding, *others) for name in names)
    labels: dict[str, tuple[str, int | None]] = {}
    for folders, found in named.items():
        rest = [name for name in folders.split("/") if name not in found]
        if undecided := [name for name in rest if is_undecided(name)]:
            labels[folders] = undecided[0], None
        elif 1 in found.values() and any(NEGATION.search(plain(name)) for name in rest):
            labels[folders] = folders, finding.class_of(folders, catch_all=False)  # such as `pneumonia/resolved`
        elif len(set(found.values())) > 1:
            labels[folders] = " and ".join(found), None
        elif found:
            labels[folders] = next(reversed(found.items()))  # the innermost says most
        else:
            first = folders.split("/")[0]
            labels[folders] = first, finding.class_of(first, catch_all)
    return [labels[folders] for folders in batch]
