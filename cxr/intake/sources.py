"""What a folder or archive holds. Nothing here writes to it."""

import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from tqdm import tqdm

from cxr.data import attributes
from cxr.data.dicom import read_header
from cxr.data.folders import class_folders, given_split, why_never_an_image
from cxr.data.images import UnreadableImage, is_phantom, kind_of
from cxr.data.records import COLUMNS
from cxr.errors import CxrError
from cxr.files import file_digest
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
        try:
            if kind_of(source):
                shutil.copyfile(source, Path(scratch, source.name))
            # Tar first: a workbook near a tar's end would pass for a zip.
            elif tarfile.is_tarfile(source):
                with tarfile.open(source) as tarred:
                    _require_room(source, sum(member.size for member in tarred), scratch)
                    tarred.extractall(scratch, filter="data")
            else:
                with zipfile.ZipFile(source) as zipped:
                    _require_room(source, sum(member.file_size for member in zipped.infolist()), scratch)
                    zipped.extractall(scratch)
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
            raise CxrError(
                f"{source} is not a folder, an image, or a whole zip or tar archive without a password "
                f"({error}). Unpack it yourself, and add the folder."
            ) from error
        yield Path(scratch)


def _require_room(archive: Path, size: int, folder: str) -> None:
    free = shutil.disk_usage(folder).free
    if 3 * size > free:
        raise CxrError(
            f"{archive} unpacks to {size / 1e9:.1f} GB and needs three times that (unpacked, copied, cached), "
            f"but {free / 1e9:.1f} GB are free. Make room."
        )


def survey(folder: Path, files: list[Path], is_part: bool = False) -> pd.DataFrame:
    """Catalog rows for these files, with `file` for where each is now."""
    with ThreadPoolExecutor() as readers:
        rows = readers.map(lambda file: _survey_file(folder, file), files)
        found = pd.DataFrame(
            tqdm(rows, "reading", len(files), leave=False, disable=None),
            columns=[*COLUMNS["catalog"], "file"],
        )
    found = found.astype(object).fillna("")
    images = found[found["skipped"] == ""]
    found.loc[images.index, "given_split"] = [
        given_split(f"{folder.resolve().name}/{source}") for source in images["source"]
    ]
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
    if kind == "dicom":
        try:
            header = read_header(file)
        except UnreadableImage:
            return row  # copied, so that ingest counts it as unreadable
        if header.not_an_image:
            return row | {"skipped": header.not_an_image, "patient": header.patient}
        row |= asdict(header)
        row |= {"patient": attributes.patient(header.patient), "screen_capture": "yes" if header.screen_capture else ""}
    return row
