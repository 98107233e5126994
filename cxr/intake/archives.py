"""Unpacking a zip or tar archive, so that no member is lost and none lands outside the folder."""

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from cxr.errors import CxrError


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def unpack(archive: Path, folder: Path) -> None:
    try:
        with ExitStack() as opened:
            members = _members(archive, opened)
            _require_room(archive, sum(member.size for member in members), folder)
            for member in members:
                _write(archive, member, folder)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        raise CxrError(
            f"{archive} is not a folder, an image, or a whole zip or tar archive without a password "
            f"({error}). Unpack it yourself, and add the folder."
        ) from error


def _members(archive: Path, opened: ExitStack) -> list[_Member]:
    # Tar first: a workbook near a tar's end would pass for a zip.
    if tarfile.is_tarfile(archive):
        tar = opened.enter_context(tarfile.open(archive))  # noqa: SIM115
        return [_Member(entry.name, entry.size, partial(tar.extractfile, entry)) for entry in tar if not entry.isdir()]
    zipped = opened.enter_context(zipfile.ZipFile(archive))
    files = [entry for entry in zipped.infolist() if not entry.filename.endswith(("/", "\\"))]
    return [_Member(entry.filename, entry.file_size, partial(zipped.open, entry)) for entry in files]


def _write(archive: Path, member: _Member, folder: Path) -> None:
    """A link becomes a copy of the member that it names."""
    # Some Windows programs separate folders with backslashes.
    target = folder.joinpath(*(part for part in re.split(r"[\\/]", member.name) if part not in ("", ".", "..")))
    try:
        content = member.open()
    except KeyError as error:
        raise CxrError(
            f"In {archive}, {member.name} is a link to a file that the archive lacks. Pack it again with its files."
        ) from error
    if content is None:
        return
    with content:
        if target.is_file() and target.read_bytes() == content.read():
            return
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as file:
                shutil.copyfileobj(content, file)
        except (FileExistsError, NotADirectoryError) as error:
            raise CxrError(
                f"{archive} holds two different members named {member.name}. Pack it again with a name for each."
            ) from error


def _require_room(archive: Path, size: int, folder: Path) -> None:
    free = shutil.disk_usage(folder).free
    if 3 * size > free:
        raise CxrError(
            f"{archive} unpacks to {size / 1e9:.1f} GB and needs three times that (unpacked, copied, cached), "
            f"but {free / 1e9:.1f} GB are free. Make room."
        )
