"""What a folder or archive holds. Nothing here writes to it."""

import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from tqdm import tqdm

from cxr.cohort.records import COLUMNS, dicom_facts
from cxr.errors import CxrError
from cxr.files import file_digest
from cxr.imaging.reader import is_phantom, kind_of
from cxr.intake.archives import unpack
from cxr.labels.folders import class_folders, given_split, why_never_an_image
from cxr.study import Study

# A file with one of these endings is meant as an image, so if it is not one, it counts as unreadable.
IMAGE_ENDINGS = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom"}


@contextmanager
def as_folder(source: Path, study: Study) -> Iterator[Path]:
    """An archive is unpacked inside the study, so that patient data goes nowhere else."""
    if not source.exists():
        raise CxrError(f"{source} does not exist. Check the path.")
    if source.resolve() == study.root or source.resolve().is_relative_to(study.raw):
        raise CxrError(f"{source} is the study's own. Name the folder that holds the new images.")
    if source.is_dir():
        yield source
        return
    with TemporaryDirectory(dir=study.local, prefix="unpacked-") as scratch:
        if kind_of(source):
            shutil.copyfile(source, Path(scratch, source.name))
        else:
            unpack(source, Path(scratch))
        yield Path(scratch)


def survey(folder: Path, files: list[Path], is_part: bool = False) -> pd.DataFrame:
    """Catalog rows for these files, with `file` for where each is now."""
    with ThreadPoolExecutor() as readers:
        rows = readers.map(lambda file: _survey_file(folder, file), files)
        progress = tqdm(rows, "reading", len(files), leave=False, disable=None)
        found = pd.DataFrame(progress, columns=[*COLUMNS["catalog"], "file"])
    found = found.astype(object).fillna("")
    images = found[found["skipped"] == ""]
    top = folder.resolve().name
    found.loc[images.index, "given_split"] = [given_split(f"{top}/{source}") for source in images["source"]]
    file_sets = {file.parent for file in files if file.name.upper() == "DICOMDIR"}
    # The folders inside a DICOM file set are made up by the exporter.
    places = [next((parent for parent in file.parents if parent in file_sets), file.parent) for file in images["file"]]
    paths = [_text(place.relative_to(folder) / "image") for place in places]
    # A folder around all of a part may be one class of several, so it must not pass for the name of the set.
    found.loc[images.index, "folders"] = class_folders([*paths, *["image"] * is_part])[: len(paths)]
    return found


def _text(path: Path) -> str:
    """A byte that is not UTF-8 becomes `%E9`, so that two such names stay two."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", path.as_posix())


def _survey_file(folder: Path, file: Path) -> dict[str, object]:
    source = _text(file.relative_to(folder))
    row: dict[str, object] = {"file": file, "source": source}
    if reason := why_never_an_image(source):
        return row | {"skipped": reason}
    if not file.is_file():
        raise CxrError(f"{file} is a broken link, or no ordinary file. Mend or remove it, and add the folder again.")
    kind = kind_of(file)
    if kind is None and file.suffix.lower() not in IMAGE_ENDINGS:
        return row | {"skipped": "not an image in a supported format"}
    row["sha256"] = file_digest(file)
    if kind == "picture":
        row["synthetic"] = "yes" if is_phantom(file) else ""
    return row | dicom_facts(file) if kind == "dicom" else row
